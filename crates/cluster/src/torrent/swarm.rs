//! Chooses who fetches which piece from whom.
//!
//! A holder serves only a few takers at a time, and the rest wait or go elsewhere. A taker gets one of the rarest
//! pieces that it lacks, from a holder on its own host if one is free. The driver serves a piece only when no executor
//! has it or is getting it. Nothing here sends anything or knows the time.

use std::collections::VecDeque;
use std::net::SocketAddr;

use foldhash::HashMap;
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};

use crate::protocol::{Fetched, Peer};

const UPLOADS: usize = 2;
/// More than a holder's uploads, so that a slow holder does not leave a taker's link idle.
pub(super) const DOWNLOADS: usize = 3;
const DRIVER: usize = 0;

/// A piece and its holder, or nothing when the taker has or is getting all of them.
pub(super) type Assignment = Option<(usize, Peer)>;

struct Member {
    peer: Peer,
    /// A bit for each piece.
    has: Vec<u64>,
    /// Pieces that it neither has nor is getting.
    lacks: Vec<u64>,
    /// Each piece that is on its way, and from whom.
    coming: Vec<(usize, usize)>,
    uploads: usize,
    /// Holders that failed it.
    shunned: Vec<usize>,
}

/// `W` stands for a request that waits for its answer.
pub(super) struct Swarm<W> {
    members: Vec<Member>,
    places: HashMap<Peer, usize>,
    /// For each piece, the executors that have it or are getting it.
    copies: Vec<usize>,
    waiting: VecDeque<(usize, W)>,
    uses_peers: bool,
    random: SmallRng,
}

fn set(bits: &mut [u64], piece: usize, value: bool) -> bool {
    let (word, bit) = (&mut bits[piece / 64], 1 << (piece % 64));
    let was = *word & bit != 0;
    *word = if value { *word | bit } else { *word & !bit };
    was
}

fn pieces_in(words: impl Iterator<Item = u64>) -> impl Iterator<Item = usize> {
    words.enumerate().flat_map(|(place, word)| {
        let rest = std::iter::successors(Some(word), |word| Some(word & word.wrapping_sub(1)));
        rest.take_while(|word| *word != 0).map(move |word| 64 * place + word.trailing_zeros() as usize)
    })
}

impl<W> Swarm<W> {
    pub fn new(pieces: usize, uses_peers: bool, seed: u64) -> Self {
        let (members, places, waiting) = (Vec::new(), HashMap::default(), VecDeque::new());
        let random = SmallRng::seed_from_u64(seed);
        let mut swarm = Self { members, places, copies: vec![0; pieces], waiting, uses_peers, random };
        swarm.add(Peer::Driver);
        let Member { has, lacks, .. } = &mut swarm.members[DRIVER];
        std::mem::swap(has, lacks);
        swarm
    }

    pub fn pieces_and_takers(&self) -> (usize, usize) {
        (self.copies.len(), self.places.len() - 1)
    }

    fn add(&mut self, peer: Peer) {
        let none = vec![0; self.copies.len().div_ceil(64)];
        let mut all = none.clone();
        (0..self.copies.len()).for_each(|piece| _ = set(&mut all, piece, true));
        self.places.insert(peer, self.members.len());
        self.members.push(Member { peer, has: none, lacks: all, coming: Vec::new(), uploads: 0, shunned: Vec::new() });
    }

    /// The taker starts with nothing, whatever it had before.
    pub fn join(&mut self, taker: SocketAddr) -> Vec<(W, Assignment)> {
        let answers = self.leave(taker);
        self.add(Peer::Executor(taker));
        answers
    }

    pub fn leave(&mut self, executor: SocketAddr) -> Vec<(W, Assignment)> {
        let Some(place) = self.places.remove(&Peer::Executor(executor)) else { return Vec::new() };
        let member = &mut self.members[place];
        let (has, coming) = (member.has.clone(), std::mem::take(&mut member.coming));
        member.has.fill(0);
        pieces_in(has.into_iter())
            .chain(coming.iter().map(|(piece, _)| *piece))
            .for_each(|piece| self.copies[piece] -= 1);
        coming.iter().for_each(|(_, holder)| self.members[*holder].uploads -= 1);
        self.waiting.retain(|(taker, _)| *taker != place);
        self.serve_waiting(&Vec::from_iter(0..self.members.len()))
    }

    /// Takes note of the taker's last fetch and of its wish for another. Gives every request that can now be answered.
    pub fn ask(&mut self, taker: SocketAddr, last: Option<Fetched>, request: W) -> Vec<(W, Assignment)> {
        let Some(taker) = self.places.get(&Peer::Executor(taker)).copied() else { return Vec::new() };
        let changed = last.map(|last| self.finish(taker, last)).unwrap_or_default();
        let mut answers = self.serve_waiting(&changed);
        let mut holders: Vec<usize> = (0..self.members.len()).filter(|holder| self.is_free(*holder)).collect();
        holders.shuffle(&mut self.random);
        let host =
            |member: usize| if let Peer::Executor(at) = self.members[member].peer { Some(at.ip()) } else { None };
        holders.sort_by_key(|holder| (*holder != DRIVER || !self.uses_peers, host(*holder) != host(taker)));
        match self.assign(taker, &holders) {
            Some(assignment) => answers.push((request, assignment)),
            None => self.waiting.push_back((taker, request)),
        }
        // The taker's other requests may have nothing left to wait for.
        answers.extend(if self.lacks_none(taker) { self.serve_waiting(&[]) } else { Vec::new() });
        answers
    }

    /// Gives the holders that may now serve more than before.
    fn finish(&mut self, taker: usize, Fetched { piece, is_sound, .. }: Fetched) -> Vec<usize> {
        let member = &mut self.members[taker];
        let Some(place) = member.coming.iter().position(|(coming, _)| *coming == piece) else { return Vec::new() };
        let (_, holder) = member.coming.swap_remove(place);
        set(if is_sound { &mut member.has } else { &mut member.lacks }, piece, true);
        member.shunned.extend((!is_sound && holder != DRIVER).then_some(holder));
        self.members[holder].uploads -= 1;
        if is_sound {
            return vec![holder, taker];
        }
        self.copies[piece] -= 1;
        if holder != DRIVER && set(&mut self.members[holder].has, piece, false) {
            self.copies[piece] -= 1;
        }
        (0..self.members.len()).collect()
    }

    fn is_free(&self, holder: usize) -> bool {
        if self.uses_peers { self.members[holder].uploads < UPLOADS } else { holder == DRIVER }
    }

    fn lacks_none(&self, taker: usize) -> bool {
        self.members[taker].lacks.iter().all(|word| *word == 0)
    }

    fn serve_waiting(&mut self, holders: &[usize]) -> Vec<(W, Assignment)> {
        let mut answers = Vec::new();
        for (taker, request) in std::mem::take(&mut self.waiting) {
            match self.assign(taker, holders) {
                Some(assignment) => answers.push((request, assignment)),
                None => self.waiting.push_back((taker, request)),
            }
        }
        answers
    }

    /// From the first of the holders that is free and has something for the taker. Nothing if the taker must wait.
    fn assign(&mut self, taker: usize, holders: &[usize]) -> Option<Assignment> {
        if self.lacks_none(taker) {
            return Some(None);
        }
        let (piece, holder) = holders.iter().find_map(|holder| Some((self.piece_for(taker, *holder)?, *holder)))?;
        set(&mut self.members[taker].lacks, piece, false);
        self.members[taker].coming.push((piece, holder));
        self.members[holder].uploads += 1;
        self.copies[piece] += 1;
        Some(Some((piece, self.members[holder].peer)))
    }

    fn piece_for(&mut self, taker: usize, holder: usize) -> Option<usize> {
        let (wanting, giving) = (&self.members[taker], &self.members[holder]);
        if !self.is_free(holder) || wanting.shunned.contains(&holder) {
            return None;
        }
        let only_new = holder == DRIVER && self.uses_peers && wanting.shunned.is_empty();
        let offered = pieces_in(giving.has.iter().zip(&wanting.lacks).map(|(has, lacks)| has & lacks));
        let offered = offered.filter(|piece| !only_new || self.copies[*piece] == 0);
        offered.min_by_key(|piece| (self.copies[*piece], self.random.random::<u32>()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PIECES: usize = 64;

    struct Outcome {
        /// In units of the time that the whole value takes over one link.
        time: f64,
        sent_by_driver: f64,
    }

    /// All links are alike, and a node's link is shared evenly by its transfers in each direction.
    /// `is_sound` says whether a holder's piece arrives whole.
    fn simulate(executors: u32, uses_peers: bool, is_sound: impl Fn(Peer) -> bool) -> Outcome {
        let mut swarm = Swarm::new(PIECES, uses_peers, 7);
        let takers = Vec::from_iter((1..=executors).map(|host| SocketAddr::from((host.to_be_bytes(), 1))));
        let (mut answers, mut transfers) = (Vec::new(), Vec::<(SocketAddr, Fetched, f64)>::new());
        for taker in &takers {
            swarm.join(*taker);
            (0..DOWNLOADS).for_each(|_| answers.extend(swarm.ask(*taker, None, *taker)));
        }
        let (mut steps, mut from_driver, mut received) = (0, 0, 0);
        const STEPS_PER_PIECE: usize = 12;
        loop {
            let begun = answers.drain(..).filter_map(|(taker, assignment)| Some((taker, assignment?)));
            transfers.extend(
                begun.map(|(to, (piece, holder))| (to, Fetched { piece, holder, is_sound: is_sound(holder) }, 1.0)),
            );
            if transfers.is_empty() {
                assert_eq!(received, PIECES * takers.len());
                let time = f64::from(steps) / (STEPS_PER_PIECE * PIECES) as f64;
                return Outcome { time, sent_by_driver: f64::from(from_driver) / PIECES as f64 };
            }
            let (mut out, mut into) = (HashMap::<Peer, usize>::default(), HashMap::<SocketAddr, usize>::default());
            for (taker, fetch, _) in &transfers {
                *out.entry(fetch.holder).or_default() += 1;
                *into.entry(*taker).or_default() += 1;
            }
            for (taker, fetch, left) in &mut transfers {
                *left -= 1.0 / (STEPS_PER_PIECE * out[&fetch.holder].max(into[taker])) as f64;
            }
            for (taker, fetch, _) in transfers.extract_if(.., |(.., left)| *left < 1e-9) {
                from_driver += i32::from(fetch.holder == Peer::Driver);
                received += usize::from(fetch.is_sound);
                answers.extend(swarm.ask(taker, Some(fetch), taker));
            }
            steps += 1;
        }
    }

    #[test]
    fn a_thousand_executors_take_little_longer_than_two() {
        let [two, sixteen, thousand] = [2, 16, 1000].map(|executors| simulate(executors, true, |_| true));
        println!("2: {:.2}, 16: {:.2}, 1,000: {:.2} link times", two.time, sixteen.time, thousand.time);
        assert!(sixteen.time <= 2.0 * two.time && thousand.time <= 2.5 * two.time);
        assert_eq!(thousand.sent_by_driver, 1.0);
        assert!(simulate(16, false, |_| true).time >= 4.0 * sixteen.time);
    }

    #[test]
    fn holders_of_bad_pieces_are_passed_over() {
        let is_sound = |holder| !matches!(holder, Peer::Executor(at) if at.ip().to_string().ends_with(['1', '2', '3']));
        assert!(simulate(16, true, is_sound).sent_by_driver < 8.0);
    }
}
