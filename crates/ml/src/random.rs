//! Random numbers beside `XorShift`, which is what Spark's algorithms mostly draw from.

/// A number that looks random and depends on nothing but its input, so a task that is run again draws the same.
#[inline(always)]
pub fn scramble(seed: u64, step: u64) -> u64 {
    let mixed = seed.wrapping_add(step.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let mixed = (mixed ^ (mixed >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    mixed ^ (mixed >> 31)
}

/// `java.util.Random`, as its documentation defines it.
pub struct JavaRandom {
    state: u64,
    spare_gaussian: Option<f64>,
}

impl JavaRandom {
    const MULTIPLIER: u64 = 0x5_deec_e66d;
    const MASK: u64 = (1 << 48) - 1;

    pub fn new(seed: i64) -> Self {
        Self { state: (seed as u64 ^ Self::MULTIPLIER) & Self::MASK, spare_gaussian: None }
    }

    fn next_bits(&mut self, bits: u32) -> u64 {
        self.state = self.state.wrapping_mul(Self::MULTIPLIER).wrapping_add(11) & Self::MASK;
        self.state >> (48 - bits)
    }

    pub fn next_double(&mut self) -> f64 {
        ((self.next_bits(26) << 27) + self.next_bits(27)) as f64 / (1u64 << 53) as f64
    }

    /// For a bound that is no power of two.
    pub fn next_below(&mut self, bound: u64) -> u64 {
        loop {
            let bits = self.next_bits(31);
            if bits - bits % bound + bound - 1 < 1 << 31 {
                return bits % bound;
            }
        }
    }

    pub fn next_gaussian(&mut self) -> f64 {
        while self.spare_gaussian.is_none() {
            let point = [(); 2].map(|()| 2.0 * self.next_double() - 1.0);
            let square = point[0] * point[0] + point[1] * point[1];
            if square < 1.0 && square != 0.0 {
                let [first, second] = point.map(|it| it * (-2.0 * libm::log(square) / square).sqrt());
                self.spare_gaussian = Some(second);
                return first;
            }
        }
        self.spare_gaussian.take().unwrap_or_default()
    }
}
