// SPDX-License-Identifier: GPL-2.0

//! The operations on protection domains, regions, windows and address handles.

use crate::session::Session;
use ib_core::verbs::{Access, Ah, AhAttr, Mr, Mw, MwType, Pd, Udata, UserRegion};
use kernel::{alloc::flags::GFP_KERNEL_ACCOUNT, prelude::*, sync::Arc};

impl Session {
    pub(crate) fn alloc_pd(&self, udata: &mut Udata) -> Result<u32> {
        let slot = self.objects.reserve()?;
        let pd = Pd::new_user(&self.context, udata)?;
        Ok(slot.fill(Arc::new(pd, GFP_KERNEL)?))
    }

    pub(crate) fn dealloc_pd(&self, handle: u32) -> Result {
        self.objects.take(handle, Pd::is_in_use).map(drop)
    }

    pub(crate) fn reg_mr(
        &self,
        pd: u32,
        region: UserRegion,
        access: Access,
        udata: &mut Udata,
    ) -> Result<(u32, Arc<Mr>)> {
        let pd = self.objects.get::<Pd>(pd)?;
        let slot = self.objects.reserve()?;
        let mr = Arc::new(Mr::reg_user(&pd, region, access, udata)?, GFP_KERNEL)?;
        Ok((slot.fill(mr.clone()), mr))
    }

    pub(crate) fn rereg_mr(
        &self,
        handle: u32,
        pd: Option<u32>,
        region: Option<UserRegion>,
        access: Option<Access>,
    ) -> Result<Arc<Mr>> {
        let mr = self.objects.get::<Mr>(handle)?;
        let pd = pd.map(|pd| self.objects.get::<Pd>(pd)).transpose()?;
        mr.rereg_user(pd.as_deref(), region, access).map(|()| mr)
    }

    pub(crate) fn dereg_mr(&self, handle: u32) -> Result {
        self.objects.get::<Mr>(handle)?.try_dereg()?;
        self.objects.take::<Mr>(handle, |_| false).map(drop)
    }

    /// Returns the window's handle and its key.
    pub(crate) fn alloc_mw(
        &self,
        pd: u32,
        mw_type: MwType,
        udata: &mut Udata,
    ) -> Result<(u32, u32)> {
        let pd = self.objects.get::<Pd>(pd)?;
        let slot = self.objects.reserve()?;
        let mw = Arc::new(Mw::new(&pd, mw_type, udata)?, GFP_KERNEL)?;
        let rkey = mw.rkey();
        Ok((slot.fill(mw), rkey))
    }

    pub(crate) fn dealloc_mw(&self, handle: u32) -> Result {
        self.objects.take::<Mw>(handle, |_| false)?.dealloc();
        Ok(())
    }

    /// No table of the card's need limit address handles, so they count as the caller's memory.
    pub(crate) fn create_ah(&self, pd: u32, attr: &AhAttr) -> Result<u32> {
        let pd = self.objects.get::<Pd>(pd)?;
        let slot = self.objects.reserve()?;
        let ah = Ah::new(&pd, attr, GFP_KERNEL_ACCOUNT)?;
        Ok(slot.fill(Arc::new(ah, GFP_KERNEL_ACCOUNT)?))
    }

    pub(crate) fn destroy_ah(&self, handle: u32) -> Result {
        self.objects.take::<Ah>(handle, |_| false).map(drop)
    }
}
