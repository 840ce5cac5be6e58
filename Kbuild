# SPDX-License-Identifier: GPL-2.0
#
# All modules are built from this one file, so that a crate can wait for the
# crates that it uses as for any other prerequisite.

include $(src)/scripts/Kbuild.rust
include $(src)/rust/Kbuild.bindings

ib := drivers/infiniband

core := $(ib)/core
include $(src)/$(core)/Kbuild.c_api

# Each crate, by its root file, and the crates that it uses.
$(call rust-crate,rust/bindings/kernel_ext_bindings)
$(call rust-crate,rust/kernel_ext/kernel_ext,kernel_ext_bindings)
$(call rust-crate,rust/rdma_uapi/rdma_uapi)
$(call rust-crate,$(ib)/wire/ib_wire)
$(call rust-crate,$(ib)/core/ib_core,kernel_ext rdma_uapi ib_wire)
$(call rust-crate,$(ib)/hw/mellanox/ib_mellanox,kernel_ext rdma_uapi ib_wire ib_core)
$(call rust-crate,$(ib)/hw/mlx4/mlx4,kernel_ext rdma_uapi ib_wire ib_core ib_mellanox)
$(call rust-crate,$(ib)/hw/mthca/ib_mthca,kernel_ext rdma_uapi ib_wire ib_core ib_mellanox)
$(call rust-crate,$(ib)/user/umad/ib_umad,kernel_ext rdma_uapi ib_wire ib_core)
$(call rust-crate,$(ib)/user/uverbs/ib_uverbs,kernel_ext rdma_uapi ib_wire ib_core)
$(call rust-crate,$(ib)/cm/ib/ib_cm,kernel_ext ib_wire ib_core)
$(call rust-crate,$(ib)/cm/rdma/rdma_cm,kernel_ext ib_wire ib_core ib_cm)
$(call rust-crate,$(ib)/user/ucma/rdma_ucm,kernel_ext rdma_uapi ib_wire ib_core ib_cm rdma_cm)
$(call rust-crate,$(ib)/ulp/ipoib/ib_ipoib,kernel_ext ib_wire ib_core ib_cm)
$(call rust-crate,$(ib)/samples/client/client,kernel_ext ib_wire ib_core)

# This one must not compile.
ifeq ($(IRONBAND_MISUSE),y)
$(call rust-crate,$(ib)/core/misuse,kernel_ext ib_core)
endif

# The manual's examples are only type-checked.
ifeq ($(IRONBAND_MANUAL),y)
$(call rust-crate,$(ib)/samples/manual/manual,kernel_ext ib_wire ib_core)
endif

# Each module, its crates, and its C objects.
$(call rust-module,ib_core_rs,kernel_ext_bindings kernel_ext rdma_uapi ib_wire ib_core,\
	rust/helpers/helpers.o $(c-api-objects))
$(call rust-module,ib_mellanox_rs,ib_mellanox)
$(call rust-module,mlx4_rs,mlx4)
$(call rust-module,ib_mthca_rs,ib_mthca)
$(call rust-module,ib_umad_rs,ib_umad)
$(call rust-module,ib_uverbs_rs,ib_uverbs)
$(call rust-module,ib_cm_rs,ib_cm)
$(call rust-module,rdma_cm_rs,rdma_cm rdma_ucm)
$(call rust-module,ib_ipoib_rs,ib_ipoib)
$(call rust-module,ironband_client,client)

# Each module that others link against.
$(call rust-exports,ib_core_rs)
$(call rust-exports,ib_mellanox_rs)
$(call rust-exports,ib_cm_rs)

# Modules in C that use the core. They are not installed.
ifneq ($(IRONBAND_CHECK),y)
obj-$(call config-of,ib_rs_samples) += \
	$(ib)/samples/ironband_hello.o $(ib)/samples/ironband_loopback.o
endif
