/* SPDX-License-Identifier: GPL-2.0 */
#undef TRACE_SYSTEM
#define TRACE_SYSTEM ironband

#if !defined(_TRACE_IRONBAND_H) || defined(TRACE_HEADER_MULTI_READ)
#define _TRACE_IRONBAND_H

#include <linux/device.h>
#include <linux/tracepoint.h>

/* In place of a status, when the firmware has given none. */
#define IRONBAND_NO_STATUS 0x100

TRACE_EVENT(firmware_command,
	    TP_PROTO(const struct device *dev, const u8 *name, size_t name_len,
		     u16 opcode, u32 modifier, u16 status),

	    TP_ARGS(dev, name, name_len, opcode, modifier, status),

	    TP_STRUCT__entry(__string(dev, dev_name(dev))
			     __string_len(name, (const char *)name, name_len)
			     __field(u32, modifier)
			     __field(u16, opcode)
			     __field(u16, status)),

	    TP_fast_assign(__assign_str(dev);
			   __assign_str(name);
			   __entry->modifier = modifier;
			   __entry->opcode = opcode;
			   __entry->status = status;),

	    TP_printk("%s %s opcode=0x%03x modifier=0x%x status=%s",
		      __get_str(dev), __get_str(name), __entry->opcode, __entry->modifier,
		      __print_symbolic(__entry->status, { 0, "ok" },
				       { IRONBAND_NO_STATUS, "none" })));

#endif

#include <trace/define_trace.h>
