// SPDX-License-Identifier: MIT OR Apache-2.0

//! A stream whose every byte is checked. It starts with a seed, from which both ends make the rest.

use std::io::{self, Read, Write};

use fastrand::Rng;

const BLOCK: usize = 1 << 17;

/// Writes a new seed, and `len` random bytes.
pub fn write(stream: &mut impl Write, len: usize) -> io::Result<()> {
    let seed = fastrand::u64(..);
    stream.write_all(&seed.to_be_bytes())?;
    let (mut random, mut block) = (Rng::with_seed(seed), vec![0; BLOCK]);
    for start in (0..len).step_by(BLOCK) {
        random.fill(&mut block);
        stream.write_all(&block[..BLOCK.min(len - start)])?;
    }
    Ok(())
}

/// Reads a stream to its end. Returns how many bytes came before the first wrong one.
pub fn read(stream: &mut impl Read) -> io::Result<u64> {
    let mut seed = [0; 8];
    stream.read_exact(&mut seed)?;
    let mut random = Rng::with_seed(u64::from_be_bytes(seed));
    let (mut expected, mut block) = (vec![0; BLOCK], Vec::with_capacity(BLOCK));
    let mut right = 0;
    loop {
        block.clear();
        let len = stream.take(BLOCK as u64).read_to_end(&mut block)?;
        random.fill(&mut expected);
        if len == 0 || block != expected[..len] {
            io::copy(stream, &mut io::sink())?;
            let alike = block.iter().zip(&expected).take_while(|(a, b)| a == b);
            return Ok(right + alike.count() as u64);
        }
        right += len as u64;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_count_ends_at_the_first_wrong_byte() {
        let len = 2 * BLOCK + 5;
        let mut stream = Vec::new();
        write(&mut stream, len).unwrap();
        assert_eq!(read(&mut &stream[..]).unwrap(), len as u64);
        assert_eq!(read(&mut &stream[..8 + 100]).unwrap(), 100);
        for wrong in [0, BLOCK - 1, BLOCK, len - 1] {
            let mut spoilt = stream.clone();
            spoilt[8 + wrong] ^= 1;
            assert_eq!(read(&mut &spoilt[..]).unwrap(), wrong as u64);
        }
    }
}
