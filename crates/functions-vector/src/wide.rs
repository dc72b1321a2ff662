//! Runs a loop with the widest vector instructions that this processor has.
//!
//! The loop is compiled once for each width, with whatever it calls that is `#[inline(always)]`.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;
#[cfg(target_arch = "x86_64")]
use std::mem::transmute;

/// `wide!(expression)`, or `wide!(|width| expression)` for a loop that the compiler does not vectorize well by itself.
#[macro_export]
macro_rules! wide {
    (|$width:ident| $($work:tt)+) => {
        $crate::wide::run(#[inline(always)] |$width| { $($work)+ })
    };
    ($($work:tt)+) => {
        $crate::wide::run(#[inline(always)] |_| { $($work)+ })
    };
}

/// The bits of the registers that this processor is known to have. In a loop under [`wide!`] it is a constant.
#[derive(Clone, Copy)]
pub struct Width(#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))] usize);

pub const LANES: usize = 16;
pub type Lanes = [f32; LANES];

#[inline]
pub fn run<R>(work: impl FnOnce(Width) -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,bmi2,fma")]
        fn with_512_bits<R>(work: impl FnOnce(Width) -> R) -> R {
            work(Width(512))
        }
        #[target_feature(enable = "avx2,bmi2,fma")]
        fn with_256_bits<R>(work: impl FnOnce(Width) -> R) -> R {
            work(Width(256))
        }
        use std::is_x86_feature_detected as has;
        if has!("avx2") && has!("bmi2") && has!("fma") {
            let has_512_bits = has!("avx512f") && has!("avx512bw") && has!("avx512dq") && has!("avx512vl");
            // SAFETY: the processor has the features that each function names.
            return unsafe { if has_512_bits { with_512_bits(work) } else { with_256_bits(work) } };
        }
    }
    work(Width(128))
}

// SAFETY, for all of these: only `run` makes a `Width`, and only of registers that the processor has. Arrays of
// numbers and registers of the same size can hold each other's bits.
impl Width {
    /// `a * b + c`
    #[inline(always)]
    pub fn multiply_add(self, a: Lanes, b: Lanes, c: Lanes) -> Lanes {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            512 => unsafe {
                let [a, b, c] = transmute::<[Lanes; 3], [__m512; 3]>([a, b, c]);
                transmute::<__m512, Lanes>(_mm512_fmadd_ps(a, b, c))
            },
            #[cfg(target_arch = "x86_64")]
            256 => unsafe {
                let [a, b, c] = transmute::<[Lanes; 3], [[__m256; 2]; 3]>([a, b, c]);
                transmute::<[__m256; 2], Lanes>([_mm256_fmadd_ps(a[0], b[0], c[0]), _mm256_fmadd_ps(a[1], b[1], c[1])])
            },
            _ => std::array::from_fn(|lane| a[lane] * b[lane] + c[lane]),
        }
    }

    /// The value in every lane.
    #[inline(always)]
    pub fn splat(self, value: f32) -> Lanes {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            512 => unsafe { transmute::<__m512, Lanes>(_mm512_set1_ps(value)) },
            #[cfg(target_arch = "x86_64")]
            256 => unsafe { transmute::<[__m256; 2], Lanes>([_mm256_set1_ps(value); 2]) },
            _ => [value; LANES],
        }
    }

    /// How many of these, which are in order, are below the value.
    #[inline(always)]
    pub fn count_below(self, sorted: &[f64; 32], value: f64) -> usize {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            512 => unsafe {
                let mut count = 0;
                for part in transmute::<[f64; 32], [__m512d; 4]>(*sorted) {
                    count += _mm512_cmp_pd_mask::<_CMP_LT_OQ>(part, _mm512_set1_pd(value)).count_ones();
                }
                count as usize
            },
            _ => sorted.partition_point(|known| *known < value),
        }
    }
}

/// Summed in eight lanes, so the result is the same at every width.
#[inline(always)]
pub fn sum_over<T>(a: &[T], b: &[T], term: impl Fn(T, T) -> T) -> T
where
    T: Copy + Default + std::ops::Add<Output = T>,
{
    let ((whole_a, rest_a), (whole_b, rest_b)) = (a.as_chunks::<8>(), b.as_chunks::<8>());
    let mut lanes = [T::default(); 8];
    for (a, b) in whole_a.iter().zip(whole_b) {
        lanes = std::array::from_fn(|lane| lanes[lane] + term(a[lane], b[lane]));
    }
    let halves: [T; 4] = std::array::from_fn(|lane| lanes[lane] + lanes[lane + 4]);
    let mut sum = (halves[0] + halves[2]) + (halves[1] + halves[3]);
    for (a, b) in rest_a.iter().zip(rest_b) {
        sum = sum + term(*a, *b);
    }
    sum
}

#[inline(always)]
pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    sum_over(a, b, |a, b| a * b)
}

#[inline(always)]
pub fn squared_distance(a: &[f64], b: &[f64]) -> f64 {
    sum_over(a, b, |a, b| (a - b) * (a - b))
}

/// `sum += factor * terms`
#[inline(always)]
pub fn add_scaled(sum: &mut [f64], factor: f64, terms: &[f64]) {
    let ((whole, rest), (whole_terms, rest_terms)) = (sum.as_chunks_mut::<8>(), terms.as_chunks::<8>());
    for (sum, terms) in whole.iter_mut().zip(whole_terms) {
        *sum = std::array::from_fn(|lane| sum[lane] + factor * terms[lane]);
    }
    for (sum, term) in rest.iter_mut().zip(rest_terms) {
        *sum += factor * term;
    }
}
