//! The collectives, each as a pass up the tree and then one down.
//!
//! Rank 0 sends nothing down until all has come up. So no rank completes a call that another has
//! not made, and the result is computed once, in an order that only the world size decides.

use std::ops::Range;

use super::frame::{Header, PIECE, Signature};
use super::node::Node;
use crate::number::{self, Number};
use crate::{Error, Result, gather};

const SUM: u64 = 0;
const BROADCAST: u64 = 1;
const GATHER: u64 = 2;

pub(super) fn all_reduce<T: Number>(node: &Node, tag: u32, values: &mut [T]) -> Result<()> {
    // A sum has no root, so that word tells the types apart.
    let width = size_of::<T>();
    let call = Call::new(node, tag, [SUM, width as u64, values.len() as u64]);
    let parts = pieces(size_of_val(values)).map(|it| it.start / width..it.end / width);
    for part in parts.clone() {
        let own = &mut values[part];
        let receive = |child| Ok(T::decode(&call.receive_exact(child, size_of_val(own))?));
        let below: Vec<_> = node.tree.children().map(receive).collect::<Result<_>>()?;
        if !below.is_empty() {
            let rows = [&*own].into_iter().chain(below.iter().map(Vec::as_slice));
            let sums = number::sum(&rows.collect::<Vec<_>>());
            own.copy_from_slice(&sums);
        }
        if let Some(parent) = node.tree.parent {
            call.send([parent], &T::encode(own))?;
        }
    }
    for part in parts {
        let own = &mut values[part];
        let Some(parent) = node.tree.parent else {
            call.send(node.tree.children(), &T::encode(own))?;
            continue;
        };
        let piece = call.receive_exact(parent, size_of_val(own))?;
        call.send(node.tree.children(), &piece)?;
        own.copy_from_slice(&T::decode(&piece));
    }
    Ok(())
}

pub(super) fn broadcast(node: &Node, tag: u32, bytes: &mut [u8], root: usize) -> Result<()> {
    let call = Call::new(node, tag, [BROADCAST, root as u64, bytes.len() as u64]);
    // The bytes climb from `root` to rank 0. The other ranks only say that they have arrived.
    let mut source = None;
    for branch in &node.tree.branches {
        match branch.contains(&root) {
            true => source = Some(branch.start),
            false => drop(call.receive_exact(branch.start, 0)?),
        }
    }
    let climbing = match source.is_some() || node.rank == root {
        true => &mut *bytes,
        false => &mut [],
    };
    call.relay(source, climbing, node.tree.parent.as_slice())?;
    let children: Vec<_> = node.tree.children().collect();
    call.relay(node.tree.parent, bytes, &children)
}

pub(super) fn all_gather(node: &Node, tag: u32, bytes: &[u8]) -> Result<Vec<Vec<u8>>> {
    let call = Call::new(node, tag, [GATHER, 0, 0]);
    let mut packed = gather::pack([bytes]);
    for child in node.tree.children() {
        call.receive_message(child, &mut packed)?;
    }
    if let Some(parent) = node.tree.parent {
        call.relay(None, &mut packed, &[parent])?;
        packed.clear();
        call.receive_message(parent, &mut packed)?;
    }
    call.relay(None, &mut packed, &node.tree.children().collect::<Vec<_>>())?;
    let all = gather::unpack(&packed).filter(|all| all.len() == node.world_size);
    all.ok_or_else(|| Error::failure("the ranks' messages were damaged on their way"))
}

/// The last piece is short, if need be empty, and so marks the end of a message.
fn pieces(length: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    let starts = (0..=length).step_by(PIECE);
    starts.map(move |start| start..length.min(start + PIECE))
}

/// One call's traffic with the neighbours.
struct Call<'a> {
    node: &'a Node,
    tag: u32,
    header: Header,
}

impl<'a> Call<'a> {
    fn new(node: &'a Node, tag: u32, signature: Signature) -> Self {
        let header = Header::Data { tag, signature };
        Self { node, tag, header }
    }

    fn send(&self, peers: impl IntoIterator<Item = usize>, piece: &[u8]) -> Result<()> {
        let mut frame = None;
        peers.into_iter().try_for_each(|peer| {
            (self.node).send(peer, frame.get_or_insert_with(|| self.header.encode(piece)))
        })
    }

    /// Sends `bytes` to `peers`. With a `source`, each piece is first replaced with that rank's.
    fn relay(&self, source: Option<usize>, bytes: &mut [u8], peers: &[usize]) -> Result<()> {
        pieces(bytes.len()).try_for_each(|piece| {
            let piece = &mut bytes[piece];
            if let Some(source) = source {
                piece.copy_from_slice(&self.receive_exact(source, piece.len())?);
            }
            self.send(peers.iter().copied(), piece)
        })
    }

    fn receive(&self, peer: usize) -> Result<Vec<u8>> {
        match self.node.receive(peer, self.tag)? {
            (header, piece) if header == self.header => Ok(piece),
            _ => Err(self.out_of_step(peer)),
        }
    }

    fn receive_exact(&self, peer: usize, length: usize) -> Result<Vec<u8>> {
        let piece = Some(self.receive(peer)?).filter(|piece| piece.len() == length);
        piece.ok_or_else(|| self.out_of_step(peer))
    }

    /// Appends a message of any length to `bytes`, which grow only by what has arrived.
    fn receive_message(&self, peer: usize, bytes: &mut Vec<u8>) -> Result<()> {
        loop {
            let piece = self.receive(peer)?;
            bytes.extend(&piece);
            if piece.len() < PIECE {
                return Ok(());
            }
        }
    }

    fn out_of_step(&self, peer: usize) -> Error {
        Error::failure(format!(
            "ranks {} and {peer} are out of step: they made different calls, or gave different lengths",
            self.node.rank
        ))
    }
}
