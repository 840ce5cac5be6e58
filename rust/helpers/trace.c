// SPDX-License-Identifier: GPL-2.0

/* No header may follow this one: its tracepoints would be created here too. */
#ifndef __BINDGEN__
#define CREATE_TRACE_POINTS
#endif
#include <trace/events/ironband.h>

void kext_trace_firmware_command(const struct device *dev, const u8 *name, size_t name_len,
				 u16 opcode, u32 modifier, u16 status)
{
	trace_firmware_command(dev, name, name_len, opcode, modifier, status);
}
