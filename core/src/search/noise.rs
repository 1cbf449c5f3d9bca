//! Randomness by address: the same seed and keys give the same bits, whatever was drawn before.

use crate::space::{pick, share};

/// The Sobol tables hold this many points and dimensions. Past either, the sequence starts over, scrambled anew.
const SOBOL_POINTS: u64 = 1 << 16;
const SOBOL_DIMS: u32 = sobol_burley::NUM_DIMENSIONS;

/// Hashes with the output function of SplitMix64.
pub(super) fn random(seed: u64, keys: &[u64]) -> u64 {
    let mix = |bits: u64| {
        let bits = bits.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        bits ^ (bits >> 31)
    };
    keys.iter().fold(mix(seed), |bits, key| mix(bits ^ key))
}

/// One coordinate of an Owen-scrambled Sobol point, as a fraction of 2^64.
pub(super) fn sobol(seed: u64, index: u64, dim: u32) -> u64 {
    /// The library's floats carry this many bits; random ones fill the rest.
    const BITS: u32 = 23;
    let scramble = random(seed, &[index / SOBOL_POINTS, u64::from(dim / SOBOL_DIMS)]) as u32;
    let share = sobol_burley::sample((index % SOBOL_POINTS) as u32, dim % SOBOL_DIMS, scramble);
    let leading = (share * (1 << BITS) as f32) as u64;
    leading << (64 - BITS) | random(seed, &[index, u64::from(dim), 0]) >> BITS
}

/// A stream of random numbers. Stored experiments rely on it, so it is ours and no library's to change.
pub(super) struct Dice {
    seed: u64,
    thrown: u64,
}

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self { seed, thrown: 0 }
    }

    pub fn bits(&mut self) -> u64 {
        self.thrown += 1;
        random(self.seed, &[self.thrown])
    }

    /// Strictly between 0 and 1.
    pub fn unit(&mut self) -> f64 {
        share(self.bits())
    }

    pub fn below(&mut self, count: usize) -> usize {
        pick(self.bits(), count)
    }

    /// An index, with the chances given by weights that sum to 1.
    pub fn weighted(&mut self, weights: &[f64]) -> usize {
        let mut left = self.unit();
        let passed = weights.iter().position(|weight| {
            left -= weight;
            left < 0.0
        });
        passed.unwrap_or(0)
    }

    /// Standard normal, by the Box-Muller transform.
    pub fn normal(&mut self) -> f64 {
        (-2.0 * libm::log(self.unit())).sqrt() * libm::cos(std::f64::consts::TAU * self.unit())
    }
}
