//! Pregel: in each superstep, vertices take what their neighbours sent and may send something on.
//!
//! A vertex sends one message along all of its edges, so only the combining needs the edges. A program holds its
//! vertices' state and its aggregates in itself.

use firesteel_operators::take_turns;
use firesteel_types::{Result, internal};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::block::{Block, Blocks};
use crate::kernel::BlockKernel;
use crate::{Graph, Neighbours, Vertex};

/// After this many supersteps on a cluster, the time of a job for each outweighs bringing the edges to the driver.
const REMOTE_SUPERSTEPS: usize = 64;

pub trait Message: Copy {
    fn to_word(self) -> u64;
    fn from_word(word: u64) -> Self;
}

impl Message for u64 {
    fn to_word(self) -> u64 {
        self
    }

    fn from_word(word: u64) -> Self {
        word
    }
}

impl Message for f64 {
    fn to_word(self) -> u64 {
        self.to_bits()
    }

    fn from_word(word: u64) -> Self {
        Self::from_bits(word)
    }
}

/// How the messages to one vertex become one. Each has a value that stands for no message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Combiner {
    /// Of `f64`s, with 0 for none.
    Sum,
    /// With `u64::MAX` for none.
    Least,
    /// The bits that any has set, with 0 for none.
    AnyBits,
    /// The most frequent, and of those the least, with `u64::MAX` for none. Only for [`Activity::All`].
    Commonest,
}

impl Combiner {
    fn none(self) -> u64 {
        if matches!(self, Self::Least | Self::Commonest) { u64::MAX } else { 0 }
    }

    #[inline]
    fn add(self, a: u64, b: u64) -> u64 {
        match self {
            Self::Sum => (f64::from_bits(a) + f64::from_bits(b)).to_bits(),
            Self::Least | Self::Commonest => a.min(b),
            Self::AnyBits => a | b,
        }
    }
}

/// Which vertices run in a superstep.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    /// Every vertex, which gathers from all of its edges.
    All,
    /// Those that were sent a message. Only the senders' edges are visited.
    Messaged,
}

pub trait Program: Send {
    type Message: Message;
    const COMBINER: Combiner;
    const ACTIVITY: Activity;

    /// What a vertex sends before the first superstep.
    fn start(&mut self, vertex: Vertex) -> Option<Self::Message>;

    fn compute(&mut self, vertex: Vertex, combined: Self::Message) -> Option<Self::Message>;

    /// Called before each superstep, with its number from 1. The run also ends once no vertex has sent anything.
    fn goes_on(&mut self, superstep: usize) -> bool;
}

pub(crate) fn pull(block: &Block, combiner: Combiner, messages: &[u64]) -> Vec<u64> {
    let heard = |vertex| block.of(vertex).iter().map(|neighbour| messages[*neighbour as usize]);
    let mut sorted = Vec::new();
    let combined = |vertex| match combiner {
        Combiner::Sum => heard(vertex).map(f64::from_bits).fold(0.0, |sum, message| sum + message).to_bits(),
        Combiner::Commonest => {
            sorted.clear();
            sorted.extend(heard(vertex).filter(|message| *message != u64::MAX));
            sorted.sort_unstable();
            sorted.chunk_by(u64::eq).rev().max_by_key(|run| run.len()).map_or(u64::MAX, |run| run[0])
        }
        _ => heard(vertex).fold(combiner.none(), |all, message| combiner.add(all, message)),
    };
    block.vertices().map(combined).collect()
}

/// Calls `deliver` with the sender's place and the neighbour, for each edge of the senders that are in the block.
#[inline]
pub(crate) fn push(block: &Block, senders: &[Vertex], mut deliver: impl FnMut(usize, Vertex)) {
    let [first, end] = [block.first, block.vertices().end].map(|limit| senders.partition_point(|it| *it < limit));
    (first..end).for_each(|place| block.of(senders[place]).iter().for_each(|neighbour| deliver(place, *neighbour)));
}

impl Graph {
    /// Runs a program whose vertices send to these neighbours.
    pub async fn pregel<P: Program>(&self, to: Neighbours, program: &mut P) -> Result<()> {
        match P::ACTIVITY {
            Activity::All => self.gather_supersteps(to.reversed(), program).await,
            Activity::Messaged if P::COMBINER == Combiner::Commonest => {
                Err(internal!("The commonest message needs all."))
            }
            Activity::Messaged => self.scatter_supersteps(to, program).await,
        }
    }

    async fn gather_supersteps<P: Program>(&self, from: Neighbours, program: &mut P) -> Result<()> {
        let word = |message: Option<P::Message>| message.map_or(P::COMBINER.none(), Message::to_word);
        let mut messages: Vec<u64> = (0..self.vertices).map(|vertex| word(program.start(vertex))).collect();
        for superstep in 1.. {
            if messages.iter().all(|message| *message == P::COMBINER.none()) || !program.goes_on(superstep) {
                break;
            }
            messages = self.on_each_block(from, BlockKernel::Pull(P::COMBINER, messages.into())).await?;
            (0..)
                .zip(&mut messages)
                .for_each(|(vertex, it)| *it = word(program.compute(vertex, Message::from_word(*it))));
        }
        Ok(())
    }

    async fn scatter_supersteps<P: Program>(&self, to: Neighbours, program: &mut P) -> Result<()> {
        let sent = |vertex, message: Option<P::Message>| Some((vertex, message?.to_word()));
        let (mut senders, mut messages): (Vec<Vertex>, Vec<u64>) =
            (0..self.vertices).filter_map(|vertex| sent(vertex, program.start(vertex))).unzip();
        let (none, mut in_hand) = (P::COMBINER.none(), None::<Blocks>);
        let (mut inboxes, mut reached) = (vec![none; self.vertices()], Vec::new());
        for superstep in 1.. {
            if senders.is_empty() || !program.goes_on(superstep) {
                break;
            } else if in_hand.is_none() && (!self.runtime.is_distributed() || superstep > REMOTE_SUPERSTEPS) {
                in_hand = Some(self.in_hand(to).await?);
            }
            let mut deliver = |sender: usize, vertex: Vertex| {
                let inbox = &mut inboxes[vertex as usize];
                reached.extend((*inbox == none).then_some(vertex));
                *inbox = P::COMBINER.add(*inbox, messages[sender]);
            };
            if let Some(all) = &in_hand {
                let blocks = senders.iter().map(|sender| all.holding(*sender)).dedup_by(|a, b| a.first == b.first);
                blocks.for_each(|block| push(block, &senders, &mut deliver));
                take_turns().await;
            } else {
                let words = self.on_each_block(to, BlockKernel::Push(senders.into())).await?;
                words.into_iter().for_each(|word| deliver((word >> 32) as usize, word as Vertex));
            }
            reached.sort_unstable();
            let mut compute = |vertex: Vertex| {
                let combined = std::mem::replace(&mut inboxes[vertex as usize], none);
                sent(vertex, program.compute(vertex, Message::from_word(combined)))
            };
            (senders, messages) = reached.drain(..).dedup().filter_map(&mut compute).unzip();
        }
        Ok(())
    }

    /// For each landmark, the fewest edges from each vertex to it, going to these neighbours. -1 if there is no path.
    pub async fn distances_to(&self, landmarks: &[Vertex], along: Neighbours) -> Result<Vec<Vec<i32>>> {
        let mut all = Vec::new();
        for landmarks in landmarks.chunks(64) {
            let distances = vec![vec![-1; self.vertices()]; landmarks.len()];
            let mut search = Search { landmarks, distances, found: vec![0; self.vertices()], depth: 0 };
            self.pregel(along.reversed(), &mut search).await?;
            all.extend(search.distances);
        }
        Ok(all)
    }
}

/// Breadth-first search from up to 64 landmarks at once, with a bit for each.
struct Search<'a> {
    landmarks: &'a [Vertex],
    found: Vec<u64>,
    distances: Vec<Vec<i32>>,
    depth: i32,
}

impl Program for Search<'_> {
    type Message = u64;
    const COMBINER: Combiner = Combiner::AnyBits;
    const ACTIVITY: Activity = Activity::Messaged;

    fn start(&mut self, vertex: Vertex) -> Option<u64> {
        let own = self.landmarks.iter().positions(|landmark| *landmark == vertex).fold(0, |bits, bit| bits | 1 << bit);
        self.compute(vertex, own)
    }

    fn compute(&mut self, vertex: Vertex, bits: u64) -> Option<u64> {
        let new = Some(bits & !self.found[vertex as usize]).filter(|new| *new != 0)?;
        self.found[vertex as usize] |= new;
        let lists = self.distances.iter_mut().enumerate().filter(|(bit, _)| new >> bit & 1 == 1);
        lists.for_each(|(_, distances)| distances[vertex as usize] = self.depth);
        Some(new)
    }

    fn goes_on(&mut self, superstep: usize) -> bool {
        self.depth = superstep as i32;
        true
    }
}
