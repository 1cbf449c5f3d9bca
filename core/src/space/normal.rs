//! The standard normal distribution.

use std::f64::consts::{FRAC_1_SQRT_2, TAU};

pub(crate) fn density(z: f64) -> f64 {
    libm::exp(-0.5 * z * z) / TAU.sqrt()
}

pub(crate) fn cdf(z: f64) -> f64 {
    0.5 * libm::erfc(-z * FRAC_1_SQRT_2)
}

/// The inverse of [`cdf`], for `0 < p < 1`.
pub(crate) fn quantile(p: f64) -> f64 {
    if p > 0.5 {
        return -quantile(1.0 - p);
    }
    // The start lies below the root and ln(cdf) is concave, so Newton's steps rise to it without overshooting.
    let target = libm::log(p);
    let mut z = -(-2.0 * target).sqrt();
    for _ in 0..6 {
        let below = cdf(z);
        z += (target - libm::log(below)) * below / density(z);
    }
    z
}
