//! Spark's random number generator, bit for bit, and the Murmur3 steps that it shares with `hash`.

pub mod murmur {
    //! The steps of the 32-bit MurmurHash3.

    #[inline]
    pub fn mix(hash: u32, word: u32) -> u32 {
        let word = word.wrapping_mul(0xcc9e_2d51).rotate_left(15).wrapping_mul(0x1b87_3593);
        (hash ^ word).rotate_left(13).wrapping_mul(5).wrapping_add(0xe654_6b64)
    }

    #[inline]
    pub fn finish(hash: u32, length: u32) -> u32 {
        let hash = hash ^ length;
        let hash = (hash ^ (hash >> 16)).wrapping_mul(0x85eb_ca6b);
        let hash = (hash ^ (hash >> 13)).wrapping_mul(0xc2b2_ae35);
        hash ^ (hash >> 16)
    }

    #[inline]
    pub fn long(value: i64, seed: u32) -> u32 {
        finish(mix(mix(seed, value as u32), (value >> 32) as u32), 8)
    }
}

#[derive(Clone, Debug)]
pub struct XorShift {
    state: u64,
    spare_gaussian: Option<f64>,
}

impl XorShift {
    /// Spark seeds each partition with the user's seed plus the partition's index.
    pub fn new(seed: i64) -> Self {
        let low = murmur::long(seed.swap_bytes(), 0x3c07_4a61);
        let high = murmur::long(seed.swap_bytes(), low);
        Self { state: u64::from(high) << 32 | u64::from(low), spare_gaussian: None }
    }

    #[inline]
    fn next_bits(&mut self, bits: u32) -> u64 {
        self.state ^= self.state << 21;
        self.state ^= self.state >> 35;
        self.state ^= self.state << 4;
        self.state & ((1 << bits) - 1)
    }

    /// From 0 up to, but not including, 1.
    #[inline]
    pub fn next_double(&mut self) -> f64 {
        ((self.next_bits(26) << 27) + self.next_bits(27)) as f64 / (1u64 << 53) as f64
    }

    pub fn next_int(&mut self) -> i32 {
        self.next_bits(32) as i32
    }

    pub fn next_long(&mut self) -> i64 {
        (i64::from(self.next_int()) << 32).wrapping_add(self.next_int().into())
    }

    /// From 0 up to, but not including, `bound`, which must be positive.
    pub fn next_below(&mut self, bound: u32) -> u32 {
        below(bound, || self.next_bits(31))
    }

    pub fn next_gaussian(&mut self) -> f64 {
        self.spare_gaussian.take().unwrap_or_else(|| {
            loop {
                let (x, y) = (2.0 * self.next_double() - 1.0, 2.0 * self.next_double() - 1.0);
                let square = x * x + y * y;
                if square < 1.0 && square != 0.0 {
                    let factor = (-2.0 * libm::log(square) / square).sqrt();
                    self.spare_gaussian = Some(y * factor);
                    return x * factor;
                }
            }
        })
    }
}

/// The Mersenne Twister, seeded as Spark seeds it for `uuid` and `shuffle`.
pub struct Twister {
    words: [u32; Self::SIZE],
    next: usize,
}

impl Twister {
    const SIZE: usize = 624;

    pub fn new(seed: i64) -> Self {
        let mut words = [19_650_218u32; Self::SIZE];
        let spread = |word: u32, factor: u32| (word ^ (word >> 30)).wrapping_mul(factor);
        for at in 1..Self::SIZE {
            words[at] = spread(words[at - 1], 1_812_433_253).wrapping_add(at as u32);
        }
        let key = [(seed >> 32) as u32, (seed as u32).wrapping_add(1)];
        for step in 0..2 * Self::SIZE - 1 {
            let at = step % (Self::SIZE - 1) + 1;
            words[at] = match step < Self::SIZE {
                true => (words[at] ^ spread(words[at - 1], 1_664_525)).wrapping_add(key[step % 2]),
                false => (words[at] ^ spread(words[at - 1], 1_566_083_941)).wrapping_sub(at as u32),
            };
            if at == Self::SIZE - 1 {
                words[0] = words[at];
            }
        }
        words[0] = 1 << 31;
        Self { words, next: 0 }
    }

    fn next_word(&mut self) -> u32 {
        let (at, after) = (self.next, (self.next + 1) % Self::SIZE);
        let joined = (self.words[at] & 1 << 31) | (self.words[after] & !(1 << 31));
        self.words[at] = self.words[(at + 397) % Self::SIZE] ^ (joined >> 1) ^ ((joined & 1) * 0x9908_b0df);
        self.next = after;
        let word = self.words[at] ^ (self.words[at] >> 11);
        let word = word ^ ((word << 7) & 0x9d2c_5680);
        let word = word ^ ((word << 15) & 0xefc6_0000);
        word ^ (word >> 18)
    }

    pub fn next_long(&mut self) -> u64 {
        u64::from(self.next_word()) << 32 | u64::from(self.next_word())
    }

    /// From 0 up to, but not including, `bound`, which must be positive.
    pub fn next_below(&mut self, bound: u32) -> u32 {
        below(bound, || (self.next_word() >> 1).into())
    }
}

/// Java's way from 31 random bits to an even choice.
fn below(bound: u32, mut next_bits: impl FnMut() -> u64) -> u32 {
    let bound = u64::from(bound);
    loop {
        let bits = next_bits();
        if bound.is_power_of_two() {
            return ((bound * bits) >> 31) as u32;
        }
        if bits - bits % bound + bound - 1 < 1 << 31 {
            return (bits % bound) as u32;
        }
    }
}
