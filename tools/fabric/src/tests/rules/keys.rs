// SPDX-License-Identifier: MIT OR Apache-2.0

//! Rules of fast regions and memory windows.

use super::{cold, open};
use crate::tests::rig::*;

fn with_entry(change: fn(&mut [u8; 64])) -> Connected {
    Connected::registering("cx3", RELIABLE, change)
}

fn fast() -> Connected {
    Connected::with_fast_region()
}

/// Posts a fast registration, which has to fail.
#[track_caller]
fn register(link: &mut Connected, mistake: impl FnOnce(&mut Rig, &mut FastRegister)) {
    let (mut request, _) = link.rig.fast_register(1);
    mistake(&mut link.rig, &mut request);
    assert_eq!(link.run_at_a(&request.wqe()), Err(KEY_REFUSED));
}

#[track_caller]
fn malform(link: &mut Connected, mut wqe: Vec<u8>, byte: usize, bits: u8) {
    wqe[byte] ^= bits;
    assert_eq!(link.run_at_a(&wqe), Err(BAD_OPERATION));
}

#[track_caller]
fn create(rig: &mut Rig, mut entry: [u8; 64], mistake: fn(&mut [u8; 64])) {
    mistake(&mut entry);
    assert_ne!(rig.attempt_with(SW2HW_MPT, 0, FAST_MPT, &entry), 0);
}

#[track_caller]
fn create_fast(rig: &mut Rig, mistake: fn(&mut [u8; 64])) {
    let entry = rig.fast_entry();
    create(rig, entry, mistake);
}

cases! {
    InitHca: windows_on_connectx_2(rig = Rig::cold("cx2", 0)) {
        let mut parameters = rig.prepare_hca();
        parameters[0xf8] = 0x80;
        assert_ne!(rig.attempt_with(INIT_HCA, 0, 0, &parameters), 0);
    }
    RegionFormat: window_that_init_hca_did_not_enable(rig = cold()) {
        let mut parameters = rig.prepare_hca();
        parameters[0xf8] = 0;
        rig.command_with(INIT_HCA, 0, &parameters);
        create(rig, window_entry(FAST_MPT, false), |_| ());
    }
    RegionFormat: type_2_window_that_is_not_free(rig = open()) {
        create(rig, window_entry(FAST_MPT, true), |entry| entry[0] = 0);
    }
    RegionFormat: free_region_without_fast_registration(rig = open()) {
        create_fast(rig, |entry| entry[12] &= !8);
    }
    RegionFormat: free_region_without_mtts(rig = open()) {
        create_fast(rig, |entry| entry.put32(52, 0));
    }
    RegionFormat: free_region_that_is_physical(rig = open()) {
        create_fast(rig, |entry| entry[2] |= 2);
    }
    IcmUnmapped: free_region_whose_mtts_are_not_mapped(rig = open()) {
        create_fast(rig, |entry| entry.put64(44, CHUNK - 8));
    }
    IcmInUse: mtts_unmapped_under_a_free_region(rig = open()) {
        let (chunk, mut entry) = (icm_base(MTT) + CHUNK, rig.fast_entry());
        rig.map_chunk(chunk);
        entry.put64(44, CHUNK);
        rig.command_with(SW2HW_MPT, FAST_MPT, &entry);
        assert_ne!(rig.attempt(UNMAP_ICM, 0, (CHUNK / PAGE) as u32, chunk), 0);
    }
    ObjectState: region_in_the_place_of_a_window(rig = open()) {
        rig.command_with(SW2HW_MPT, FAST_MPT, &window_entry(FAST_MPT, false));
        create_fast(rig, |_| ());
    }
    MemoryKey: send_from_an_invalidated_region(link = fast()) {
        let (register, _) = link.rig.fast_register(1);
        let send = request(SEND, &[&segment(8, register.key, IOVA)]);
        link.post_all(&[register.wqe(), local_invalidate(register.key), send]);
        assert_eq!(link.at_a()[2], (2, Err(BAD_LOCAL_KEY)));
    }
    FastRegister: on_a_qp_that_may_not(link = Connected::new(RELIABLE)) {
        let entry = link.rig.fast_entry();
        link.rig.command_with(SW2HW_MPT, FAST_MPT, &entry);
        register(link, |_, _| ());
    }
    FastRegister: of_a_region_that_is_still_valid(link = fast()) {
        let (first, _) = link.rig.fast_register(0);
        assert_eq!(link.run_at_a(&first.wqe()), Ok(FAST_REGISTER));
        register(link, |_, _| ());
    }
    FastRegister: of_an_ordinary_region(link = fast()) {
        register(link, |_, request| request.key = KEY);
    }
    FastRegister: of_a_region_in_another_pd(link = with_entry(|entry| entry[15] += 1)) {
        register(link, |_, _| ());
    }
    FastRegister: with_new_high_bits_in_the_key(link = fast()) {
        register(link, |_, request| request.key |= 1 << 31);
    }
    FastRegister: of_too_many_pages(link = with_entry(|entry| entry[55] -= 1)) {
        register(link, |_, _| ());
    }
    FastRegister: for_peers_in_a_local_region(link = with_entry(|entry| entry[12] &= !0x10)) {
        register(link, |_, _| ());
    }
    FastRegister: for_remote_but_not_local_writes(link = fast()) {
        register(link, |_, request| request.local_rights = 1);
    }
    PageList: list_that_is_not_aligned(link = fast()) {
        register(link, |_, request| (request.list, request.length) = (request.list + 8, 1));
    }
    PageList: list_that_crosses_a_page(link = with_entry(|entry| entry[55] = 16)) {
        register(link, |rig, request| {
            request.list = rig.allocate(2 * PAGE) + PAGE - 64;
            rig.poke(request.list, &(rig.outbox | 1).to_be_bytes().repeat(9));
            request.length = 8 * PAGE;
        });
    }
    PageList: list_that_is_one_page_short(link = with_entry(|entry| entry[55] += 1)) {
        register(link, |_, request| request.length += 1);
    }
    PageList: list_without_an_end(link = fast()) {
        register(link, |_, request| request.length = u64::MAX);
    }
    PageList: page_that_is_not_aligned(link = fast()) {
        register(link, |rig, request| rig.poke(request.list + 7, &[0x41]));
    }
    PageList: page_size_that_is_no_logarithm(link = fast()) {
        register(link, |_, request| request.page_shift = 4096);
    }
    LocalInvalidate: of_the_key_before_the_last(link = fast()) {
        let (register, _) = link.rig.fast_register(1);
        link.post_all(&[register.wqe(), local_invalidate(FAST_KEY)]);
        assert_eq!(link.at_a()[1], (1, Err(KEY_REFUSED)));
    }
    LocalInvalidate: of_a_region_that_forbids_it(link = with_entry(|entry| entry[12] &= !2)) {
        assert_eq!(link.run_at_a(&local_invalidate(FAST_KEY)), Err(KEY_REFUSED));
    }
    StrongOrder: registration_that_could_overtake(link = fast()) {
        let (register, _) = link.rig.fast_register(1);
        malform(link, register.wqe(), 11, 0x80);
    }
    StrongOrder: invalidation_that_could_overtake(link = fast()) {
        malform(link, local_invalidate(FAST_KEY), 11, 0x80);
    }
    WqeFormat: invalidation_with_stale_bytes(link = fast()) {
        malform(link, local_invalidate(FAST_KEY), 47, 1);
    }
    WqeFormat: registration_that_is_cut_short(link = fast()) {
        let (register, _) = link.rig.fast_register(1);
        assert_eq!(link.run_at_a(&register.wqe()[..48]), Err(BAD_OPERATION));
    }
    WqeFormat: send_with_invalidate_on_uc(link = Connected::new(UNRELIABLE)) {
        assert_eq!(link.run_at_a(&send_with_invalidate(KEY, &[])), Err(BAD_OPERATION));
    }
    WqeFormat: invalidation_on_ud(Subnet { rig, a, .. } = Subnet::cx3()) {
        rig.send_wqe(a, &local_invalidate(KEY));
        assert_eq!(outcomes(&rig.poll(&mut a.cq)), [(0, Err(BAD_OPERATION))]);
    }
}
