//! A Gaussian process over a function that drifts: points count for less the older they are.

/// Where the function is looked at: coordinates of the order of 1, and a time in boundaries.
#[derive(Clone)]
pub struct Site {
    pub at: Vec<f64>,
    pub time: f64,
}

#[derive(Clone, Copy)]
struct Kernel {
    length: f64,
    /// The share of the function's variance that is new at each boundary.
    drift: f64,
    noise: f64,
}

impl Kernel {
    fn between(&self, a: &Site, b: &Site) -> f64 {
        let squared: f64 = a.at.iter().zip(&b.at).map(|(a, b)| (a - b) * (a - b)).sum();
        let apart = squared / (a.at.len() as f64 * self.length * self.length);
        libm::exp(0.5 * (libm::log1p(-self.drift) * (a.time - b.time).abs() - apart))
    }
}

pub struct Process {
    kernel: Kernel,
    sites: Vec<Site>,
    /// The rows of the Cholesky factor of the sites' covariance.
    factor: Vec<Vec<f64>>,
    /// The observed values, solved against the factor.
    whitened: Vec<f64>,
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

impl Process {
    /// The likeliest of a few kernels for these values, which have mean 0 and variance 1.
    pub fn fit(observed: &[(Site, f64)]) -> Self {
        let kernels = [0.15, 0.4].into_iter().flat_map(|length| {
            [(0.02, 0.05), (0.02, 0.5), (0.2, 0.1)].map(|(drift, noise)| Kernel { length, drift, noise })
        });
        let fitted = kernels.map(|kernel| {
            let mut process = Self { kernel, sites: Vec::new(), factor: Vec::new(), whitened: Vec::new() };
            let surprise: f64 = observed.iter().map(|(site, value)| process.add(site, Some(*value))).sum();
            (surprise, process)
        });
        fitted.min_by(|a, b| a.0.total_cmp(&b.0)).expect("there are kernels").1
    }

    fn solve(&self, site: &Site) -> Vec<f64> {
        let mut solved = Vec::with_capacity(self.sites.len() + 1);
        for (other, row) in self.sites.iter().zip(&self.factor) {
            solved.push((self.kernel.between(site, other) - dot(row, &solved)) / row[solved.len()]);
        }
        solved
    }

    /// Takes a site in, and returns the negative log likelihood of its value. A site whose value is still to
    /// come lowers the uncertainty around it and leaves the mean alone.
    pub fn add(&mut self, site: &Site, value: Option<f64>) -> f64 {
        let mut row = self.solve(site);
        let deviation = ((1.0 - dot(&row, &row)).max(0.0) + self.kernel.noise).sqrt();
        let error = value.map_or(0.0, |value| (value - dot(&row, &self.whitened)) / deviation);
        row.push(deviation);
        self.sites.push(site.clone());
        self.factor.push(row);
        self.whitened.push(error);
        0.5 * error * error + libm::log(deviation)
    }

    /// The mean at a site, plus `boldness` standard deviations.
    pub fn upper_bound(&self, site: &Site, boldness: f64) -> f64 {
        let solved = self.solve(site);
        dot(&solved, &self.whitened) + boldness * (1.0 - dot(&solved, &solved)).max(0.0).sqrt()
    }
}
