// SPDX-License-Identifier: GPL-2.0
/* Exports the Rust symbols and C helpers that the other modules use. */

#include <linux/export.h>

#define IRONBAND_EXPORT(sym) extern int sym; EXPORT_SYMBOL_GPL(sym)

#include "exports.h"
