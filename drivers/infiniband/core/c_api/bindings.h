/* SPDX-License-Identifier: GPL-2.0 */
/* What bindgen reads: the functions that Rust defines for C. */

#include <rdma/ironband.h>

#ifdef IRONBAND_KUNIT
#include "tests/card.h"
#endif
