//! How many copies of each row a sample with replacement takes.
//!
//! A seed gives Spark's sample, so this is the chain of generators that Spark uses: Java's `Random` gives each
//! partition a seed, for the WELL19937c generator of Panneton, L'Ecuyer and Matsumoto.

const WORDS: usize = 624;
/// Above this, `exp(-rate)` loses its digits, so a larger rate is drawn in parts. Spark draws those another way.
const LARGEST_RATE: f64 = 40.0;

pub(crate) struct Poisson {
    words: Box<[u32; WORDS]>,
    at: usize,
    rate: f64,
}

/// What the `count`th call of `nextLong` gives, from 0.
fn java_long(seed: i64, count: usize) -> i64 {
    const FACTOR: i64 = 0x5_DEEC_E66D;
    let mut state = seed ^ FACTOR;
    let mut next = || {
        state = state.wrapping_mul(FACTOR).wrapping_add(11);
        i64::from((state >> 16) as i32)
    };
    (0..=count).fold(0, |_, _| (next() << 32).wrapping_add(next()))
}

impl Poisson {
    pub fn new(rate: f64, seed: i64, partition: usize) -> Self {
        let (seed, mut words) = (java_long(seed, partition), Box::new([0; WORDS]));
        (words[0], words[1]) = ((seed >> 32) as u32, seed as u32);
        for place in 2..WORDS {
            let earlier = i64::from(words[place - 2] as i32);
            words[place] = (1_812_433_253 * (earlier ^ earlier >> 30) + place as i64) as u32;
        }
        Self { words, at: 0, rate }
    }

    fn next_bits(&mut self, bits: u32) -> u32 {
        let place = |ahead: usize| (self.at + ahead) % WORDS;
        let [v0, v1, v2, v3] = [0, 70, 179, 449].map(|ahead| self.words[place(ahead)]);
        let (last, before_last) = (place(WORDS - 1), place(WORDS - 2));
        let z0 = (self.words[last] & 0x8000_0000) ^ (self.words[before_last] & 0x7FFF_FFFF);
        let z1 = (v0 ^ v0 << 25) ^ (v1 ^ v1 >> 27);
        let z2 = v2 >> 9 ^ (v3 ^ v3 >> 1);
        let z3 = z1 ^ z2;
        let mut z4 = z0 ^ (z1 ^ z1 << 9) ^ (z2 ^ z2 << 21) ^ (z3 ^ z3 >> 21);
        (self.words[self.at], self.words[last], self.at) = (z3, z4, last);
        self.words[before_last] &= 0x8000_0000;
        z4 ^= z4 << 7 & 0xE46E_1700;
        z4 ^= z4 << 15 & 0x9B86_8000;
        z4 >> (32 - bits)
    }

    fn next_double(&mut self) -> f64 {
        (u64::from(self.next_bits(26)) << 26 | u64::from(self.next_bits(26))) as f64 / (1_u64 << 52) as f64
    }

    /// By Knuth's method: how many uniform factors it takes to fall below `exp(-rate)`.
    pub fn draw(&mut self) -> usize {
        let (mut count, mut left) = (0, self.rate);
        while left > 0.0 {
            let (least, mut product) = ((-left.min(LARGEST_RATE)).exp(), self.next_double());
            while product >= least {
                count += 1;
                product *= self.next_double();
            }
            left -= LARGEST_RATE;
        }
        count
    }
}
