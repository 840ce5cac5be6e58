// SPDX-License-Identifier: MIT OR Apache-2.0

//! MSI-X messages and the INTx pin, delivered through QEMU's event file descriptors.

use std::{fs::File, io::Write};

#[derive(Default)]
struct Vector {
    file: Option<File>,
    /// QEMU connects a vector when the guest first unmasks it; until then a message waits.
    pending: bool,
}

#[derive(Default)]
pub struct Interrupts {
    vectors: Vec<Vector>,
    pin: Option<File>,
    pin_asserted: bool,
    /// Set by each delivery, until QEMU has seen the guest respond.
    pin_masked: bool,
    messages: u64,
    assertions: u64,
}

impl Interrupts {
    pub fn new(vectors: usize) -> Self {
        Self {
            vectors: (0..vectors).map(|_| Vector::default()).collect(),
            ..Self::default()
        }
    }

    pub fn reset(&mut self) {
        self.pin_asserted = false;
        self.vectors
            .iter_mut()
            .for_each(|vector| vector.pending = false);
    }

    /// The MSI-X messages and the INTx assertions so far.
    pub fn totals(&self) -> (u64, u64) {
        (self.messages, self.assertions)
    }

    /// Vectors for which `files` has none are disconnected.
    pub fn connect_vectors(&mut self, start: usize, count: usize, files: Vec<File>) {
        let mut files = files.into_iter();
        for vector in self.vectors.iter_mut().skip(start).take(count) {
            vector.file = files.next();
            vector.pending = vector.pending && !signal(&vector.file);
        }
    }

    pub fn disconnect_vectors(&mut self) {
        self.vectors.fill_with(Vector::default);
    }

    pub fn send_message(&mut self, vector: usize) {
        self.messages += 1;
        let vector = &mut self.vectors[vector];
        vector.pending = !signal(&vector.file);
    }

    pub fn connect_pin(&mut self, file: Option<File>) {
        self.pin = file;
        self.mask_pin(false);
    }

    pub fn pin_asserted(&self) -> bool {
        self.pin_asserted
    }

    pub fn set_pin(&mut self, asserted: bool) {
        self.assertions += u64::from(asserted && !self.pin_asserted);
        self.pin_asserted = asserted;
        self.mask_pin(self.pin_masked);
    }

    /// INTx is a level: if it is still asserted when it is unmasked, it fires again.
    pub fn mask_pin(&mut self, masked: bool) {
        self.pin_masked = masked || self.pin_asserted && signal(&self.pin);
    }
}

fn signal(file: &Option<File>) -> bool {
    file.as_ref()
        .is_some_and(|mut file| file.write_all(&1u64.to_ne_bytes()).is_ok())
}
