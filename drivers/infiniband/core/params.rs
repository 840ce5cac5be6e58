// SPDX-License-Identifier: GPL-2.0

//! The module's parameters, but for those of the MAD layer.

kernel_ext::module_params! {
    module: "ib_core_rs",
    netns_mode: Bool = true, 0o444, "Show each device to all network namespaces (default: 1)";
}
