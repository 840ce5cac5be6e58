// SPDX-License-Identifier: GPL-2.0

#include <linux/dim.h>

/* The caller of kext_net_dim() takes each decision over, so no work may run. */
void kext_dim_init(struct dim *dim)
{
	memset(dim, 0, sizeof(*dim));
	dim->mode = DIM_CQ_PERIOD_MODE_START_FROM_EQE;
	INIT_WORK(&dim->work, NULL);
	disable_work(&dim->work);
}

/* Returns whether @dim has chosen another profile. */
bool kext_net_dim(struct dim *dim, u16 events, u64 packets, u64 bytes)
{
	struct dim_sample sample = {};

	dim_update_sample(events, packets, bytes, &sample);
	net_dim(dim, &sample);
	if (dim->state != DIM_APPLY_NEW_PROFILE)
		return false;
	dim->state = DIM_START_MEASURE;
	return true;
}
