//! Gaussian-process regression with a Matérn 5/2 kernel and one length scale per domain.

use super::cholesky::{Cholesky, dot};
use crate::search::cube::{Cube, Scale};

/// Log-normal priors, as (median, standard deviation of the logarithm). The median length scale is for one
/// domain, and grows with the root of their number, as distances do.
const LENGTH: (f64, f64) = (0.18, 0.8);
const SIGNAL: (f64, f64) = (1.0, 1.0);
const NOISE: (f64, f64) = (0.0025, 3.0);
/// The fit stays within so many deviations of each median.
const PRIOR_REACH: f64 = 3.5;
const FITTING_STEPS: usize = 12;
/// The squared distance between two unordered options, where a whole range is 1.
const OPTION_GAP: f64 = 0.15;

/// A row as the kernel reads it: an inactive domain sits mid-range, or at an option of its own.
struct Input(Vec<f64>);

struct Kernel {
    /// The largest squared distance along each domain, before scaling: unordered options are all equally far apart.
    caps: Vec<f64>,
    /// One over each squared length scale.
    relevance: Vec<f64>,
    signal: f64,
    noise: f64,
}

impl Kernel {
    /// From the logarithms of the length scales, then of the signal's and the noise's variance.
    fn new(caps: Vec<f64>, logs: &[f64]) -> Self {
        let (lengths, variances) = logs.split_at(caps.len());
        let relevance = lengths.iter().map(|length| libm::exp(-2.0 * length)).collect();
        Self { caps, relevance, signal: libm::exp(variances[0]), noise: libm::exp(variances[1]) }
    }

    /// The squared, scaled distance along each domain.
    fn gaps<'a>(&'a self, a: &'a Input, b: &'a Input) -> impl Iterator<Item = f64> + 'a {
        let scales = self.caps.iter().zip(&self.relevance);
        a.0.iter().zip(&b.0).zip(scales).map(|((a, b), (cap, relevance))| {
            let squared = (a - b) * (a - b);
            relevance * if squared < *cap { squared } else { *cap }
        })
    }

    /// The covariance, and the factor that turns a domain's gap into its slope by that log length scale.
    fn between(&self, a: &Input, b: &Input) -> (f64, f64) {
        let distance = (5.0 * self.gaps(a, b).sum::<f64>()).sqrt();
        let decay = self.signal * libm::exp(-distance);
        (decay * (1.0 + distance + distance * distance / 3.0), decay * (1.0 + distance) * (5.0 / 3.0))
    }

    fn covariances(&self, inputs: &[Input], other: &Input) -> Vec<f64> {
        inputs.iter().map(|input| self.between(input, other).0).collect()
    }

    /// The slope of the log marginal likelihood by each number that [`Self::new`] takes.
    fn slopes(&self, inputs: &[Input], targets: &[f64]) -> Vec<f64> {
        let pairs: Vec<Vec<(f64, f64)>> = (0..inputs.len())
            .map(|i| inputs[..i].iter().map(|other| self.between(&inputs[i], other)).collect())
            .collect();
        let mut factor = Cholesky::default();
        for row in &pairs {
            factor.push(row.iter().map(|(covariance, _)| *covariance).collect(), self.signal + self.noise);
        }
        let alpha = factor.backward(factor.forward(targets.to_vec()));
        let mut slopes = vec![0.0; self.caps.len()];
        let (mut signal, mut noise) = (0.0, 0.0);
        for (i, inverse) in factor.inverse().iter().enumerate() {
            for (j, (covariance, slope)) in pairs[i].iter().enumerate() {
                let weight = alpha[i] * alpha[j] - inverse[j];
                signal += weight * covariance;
                let gaps = self.gaps(&inputs[i], &inputs[j]);
                slopes.iter_mut().zip(gaps).for_each(|(sum, gap)| *sum += weight * slope * gap);
            }
            let weight = 0.5 * (alpha[i] * alpha[i] - inverse[i]);
            signal += weight * self.signal;
            noise += weight * self.noise;
        }
        slopes.extend([signal, noise]);
        slopes
    }

    /// The most probable kernel under log-normal priors, by resilient propagation from their medians. It never
    /// starts from an earlier fit, which a rebuilt searcher would not have.
    fn fit(caps: Vec<f64>, inputs: &[Input], targets: &[f64]) -> Self {
        let length = (LENGTH.0 * (caps.len() as f64).sqrt(), LENGTH.1);
        let priors = std::iter::repeat_n(length, caps.len()).chain([SIGNAL, NOISE]);
        let priors: Vec<(f64, f64)> = priors.map(|(median, spread)| (libm::log(median), spread)).collect();
        let mut logs: Vec<f64> = priors.iter().map(|(centre, _)| *centre).collect();
        let mut steps: Vec<f64> = priors.iter().map(|(_, spread)| 0.3 * spread).collect();
        let mut before = vec![0.0; logs.len()];
        for _ in 0..FITTING_STEPS {
            let slopes = Self::new(caps.clone(), &logs).slopes(inputs, targets);
            for (at, (centre, spread)) in priors.iter().enumerate() {
                let slope = slopes[at] - (logs[at] - centre) / (spread * spread);
                let turned = slope * before[at] < 0.0;
                steps[at] *= if turned {
                    0.5
                } else if before[at] == 0.0 {
                    1.0
                } else {
                    1.2
                };
                let moved = logs[at] + if slope > 0.0 { steps[at] } else { -steps[at] };
                logs[at] = moved.clamp(centre - PRIOR_REACH * spread, centre + PRIOR_REACH * spread);
                before[at] = if turned { 0.0 } else { slope };
            }
        }
        Self::new(caps, &logs)
    }
}

/// A fitted process with a prior mean of zero.
pub(super) struct Process<'a> {
    cube: &'a Cube,
    kernel: Kernel,
    inputs: Vec<Input>,
    factor: Cholesky,
    /// `L⁻¹ y`.
    whitened: Vec<f64>,
}

fn input(cube: &Cube, row: &[f64]) -> Input {
    let numbers = cube.axes.iter().zip(row).map(|(axis, &number)| match axis.scale {
        Scale::Ordered(_) if number.is_nan() => 0.5,
        Scale::Options(_) if number.is_nan() => -1.0,
        _ => number,
    });
    Input(numbers.collect())
}

impl<'a> Process<'a> {
    pub fn fit(cube: &'a Cube, rows: &[&[f64]], targets: &[f64]) -> Self {
        let inputs: Vec<Input> = rows.iter().map(|row| input(cube, row)).collect();
        let caps = cube
            .axes
            .iter()
            .map(|axis| if matches!(axis.scale, Scale::Options(_)) { OPTION_GAP } else { 1.0 });
        let kernel = Kernel::fit(caps.collect(), &inputs, targets);
        let mut factor = Cholesky::default();
        for (at, input) in inputs.iter().enumerate() {
            factor.push(kernel.covariances(&inputs[..at], input), kernel.signal + kernel.noise);
        }
        let whitened = factor.forward(targets.to_vec());
        Self { cube, kernel, inputs, factor, whitened }
    }

    /// The mean and the standard deviation at `row`.
    pub fn predict(&self, row: &[f64]) -> (f64, f64) {
        let reach = self.factor.forward(self.kernel.covariances(&self.inputs, &input(self.cube, row)));
        (dot(&reach, &self.whitened), (self.kernel.signal - dot(&reach, &reach)).max(1e-12).sqrt())
    }

    /// Takes it that `row` scores exactly as predicted: the mean stays, and the doubt around it goes.
    pub fn assume(&mut self, row: &[f64]) {
        let input = input(self.cube, row);
        self.factor.push(self.kernel.covariances(&self.inputs, &input), self.kernel.signal * (1.0 + 1e-6));
        self.inputs.push(input);
        self.whitened.push(0.0);
    }

    /// The length scale of a domain.
    pub fn length(&self, dim: usize) -> f64 {
        self.kernel.relevance[dim].sqrt().recip()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::search::noise::Dice;

    fn ln_likelihood(kernel: &Kernel, inputs: &[Input], targets: &[f64]) -> f64 {
        let mut factor = Cholesky::default();
        let mut ln_determinant = 0.0;
        for (at, input) in inputs.iter().enumerate() {
            let covariances = kernel.covariances(&inputs[..at], input);
            let explained = factor.forward(covariances.clone());
            ln_determinant += (kernel.signal + kernel.noise - dot(&explained, &explained)).ln();
            factor.push(covariances, kernel.signal + kernel.noise);
        }
        let whitened = factor.forward(targets.to_vec());
        -0.5 * (dot(&whitened, &whitened) + ln_determinant)
    }

    #[test]
    fn the_slopes_are_those_of_the_likelihood() {
        let mut dice = Dice::new(1);
        let inputs: Vec<_> = (0..11).map(|_| Input(vec![dice.unit(), dice.below(3) as f64])).collect();
        let targets: Vec<_> = inputs.iter().map(|_| dice.normal()).collect();
        let kernel = |moved: usize, by: f64| {
            let mut logs = [-1.0, -0.5, 0.3, -2.0];
            logs[moved] += by;
            Kernel::new(vec![1.0, OPTION_GAP], &logs)
        };
        for (at, slope) in kernel(0, 0.0).slopes(&inputs, &targets).into_iter().enumerate() {
            let [up, down] = [1e-5, -1e-5].map(|by| ln_likelihood(&kernel(at, by), &inputs, &targets));
            assert!((slope - (up - down) / 2e-5).abs() < 1e-5, "slope {at} is {slope}");
        }
    }
}
