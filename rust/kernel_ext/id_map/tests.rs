// SPDX-License-Identifier: GPL-2.0

//! An [`IdMap`] against a plain list of what it should hold.

use super::*;

#[kunit_tests(ironband_id_map)]
mod suite {
    use super::*;

    #[test]
    fn it_agrees_with_a_list_across_growth_and_the_wrap() -> Result {
        let mut map = IdMap::after(u32::MAX - 500);
        let (mut held, mut gone) = (KVec::new(), KVec::new());
        let mut seed = 1u32;
        for step in 0..3000u32 {
            seed = seed.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            let choice = (seed >> 16) as usize;
            // It fills in the first half, and empties in the second.
            if held.is_empty() || choice % 4 < if step < 1500 { 3 } else { 1 } {
                let id = map.insert_with(|id| Ok((id, step)), GFP_KERNEL)?;
                assert!(id != 0 && !gone.contains(&id));
                held.push((id, step), GFP_KERNEL)?;
            } else {
                let value = held.remove(choice % held.len())?;
                assert_eq!(map.remove(value.0), Some(value));
                gone.push(value.0, GFP_KERNEL)?;
            }
            if step % 100 == 0 {
                assert!(held.iter().all(|value| map.get(value.0) == Some(value)));
                assert!(gone.iter().all(|&id| map.remove(id).is_none()));
                assert_eq!(map.values().count(), held.len());
            }
        }
        Ok(())
    }

    #[test]
    fn a_value_that_cannot_be_made_takes_no_id() -> Result {
        let mut map = IdMap::default();
        assert_eq!(map.insert_with(|_| Err(EIO), GFP_KERNEL), Err(EIO));
        assert_eq!(map.get(1), None);
        assert_eq!(map.insert_with(|_| Ok(7), GFP_KERNEL), Ok(1));
        Ok(())
    }
}
