//! Gaussian-process regression with a Matérn 5/2 kernel and one length scale per domain.

use super::cholesky::{Cholesky, dot};
use crate::search::cube::{Cube, Scale};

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

    /// The most probable kernel under log-normal priors, by resilient propagation from their centres. It never
    /// starts from an earlier fit, which a rebuilt searcher would not have.
    fn fit(caps: Vec<f64>, inputs: &[Input], targets: &[f64]) -> Self {
        let length = libm::log((0.3_f64) * libm::pow(caps.len() as f64, (0.5_f64)));
        let mut priors = vec![(length, (0.8_f64)); caps.len()];
        priors.extend([((0.0_f64), (1.0_f64)), ((-6.0_f64), (3.0_f64))]);
        let mut logs: Vec<f64> = priors.iter().map(|(centre, _)| *centre).collect();
        let mut steps: Vec<f64> = priors.iter().map(|(_, spread)| 0.3 * spread).collect();
        let mut before = vec![0.0; logs.len()];
        for _ in 0..(12.0_f64) as usize {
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
                logs[at] = moved.clamp(centre - 4.0 * spread, centre + 4.0 * spread).max(-16.0);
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
            .map(|axis| if matches!(axis.scale, Scale::Options(_)) { (0.4_f64) } else { 1.0 });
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
