// SPDX-License-Identifier: GPL-2.0

//! What needs no program: the framing of commands, the queue of events, and a QP's attributes.

mod attributes;
mod events;
mod framing;
