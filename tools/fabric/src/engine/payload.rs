// SPDX-License-Identifier: MIT OR Apache-2.0

//! The data of a send request: in the WQE itself, or in the buffers that it names.

use std::sync::Once;

use super::{
    Host,
    regions::{Domain, Regions, Segment},
    wqe::{Piece, SendRequest},
};
use crate::rules::{Checked, fault, require};

#[derive(Default)]
pub struct Payload {
    pieces: Vec<Piece>,
    pub length: usize,
}

impl Payload {
    /// Takes the rest of a WQE, which may have `most` bytes of data.
    pub fn parse(request: &mut SendRequest, most: usize) -> Checked<Self> {
        let mut payload = Self::default();
        while let Some(piece) = request.next_piece()? {
            payload.length += piece.length();
            require!(
                payload.length <= most,
                SendLength,
                "a message of more than {most} bytes"
            );
            if piece.length() > 0 {
                payload.pieces.push(piece);
            } else if let Piece::Gather(_) = piece {
                static WARNED: Once = Once::new();
                WARNED.call_once(|| log::warn!("a gather length of 0 may mean 2 GiB"));
            }
        }
        Ok(payload)
    }

    /// Reads `length` bytes from `offset` on, which must lie within it.
    pub fn read(
        &self,
        host: &Host,
        regions: &Regions,
        domain: Domain,
        mut offset: usize,
        length: usize,
    ) -> Checked<Vec<u8>> {
        let mut data = vec![0; length];
        let mut rest = &mut data[..];
        for piece in &self.pieces {
            let skipped = offset.min(piece.length());
            let now;
            (now, rest) = rest.split_at_mut(rest.len().min(piece.length() - skipped));
            offset -= skipped;
            match piece {
                Piece::Inline(bytes) => now.copy_from_slice(&bytes[skipped..][..now.len()]),
                Piece::Gather(segment) => regions
                    .grant(domain, *segment, false)?
                    .read(host, skipped, now)?,
            }
        }
        Ok(data)
    }

    /// The buffers of a request whose data comes back.
    pub fn scatter_list(&self) -> Checked<Vec<Segment>> {
        let segments = self.pieces.iter().map(|piece| match piece {
            Piece::Gather(segment) => Ok(*segment),
            Piece::Inline(_) => Err(fault!(WqeFormat, "inline data where a buffer belongs")),
        });
        segments.collect()
    }
}
