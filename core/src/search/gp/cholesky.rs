//! The Cholesky factor of a covariance matrix, grown a row at a time.

/// Lower-triangular `L` with `L Lᵀ = K`. Row `i` holds `i + 1` numbers.
#[derive(Default)]
pub(super) struct Cholesky {
    rows: Vec<Vec<f64>>,
}

/// Sums in four lanes, which vectorises and gives the same result on every machine.
pub(super) fn dot(a: &[f64], b: &[f64]) -> f64 {
    let length = a.len().min(b.len());
    let ((a, a_rest), (b, b_rest)) = (a[..length].as_chunks::<4>(), b[..length].as_chunks::<4>());
    let mut lanes = [0.0; 4];
    for (a, b) in a.iter().zip(b) {
        lanes =
            [lanes[0] + a[0] * b[0], lanes[1] + a[1] * b[1], lanes[2] + a[2] * b[2], lanes[3] + a[3] * b[3]];
    }
    let rest: f64 = a_rest.iter().zip(b_rest).map(|(a, b)| a * b).sum();
    (lanes[0] + lanes[2]) + (lanes[1] + lanes[3]) + rest
}

impl Cholesky {
    /// Adds a variable, given its covariances with those so far and its own variance.
    pub fn push(&mut self, covariances: Vec<f64>, variance: f64) {
        let mut row = self.forward(covariances);
        // Rounding can leave a variable that nearly equals another with no variance of its own.
        row.push((variance - dot(&row, &row)).max(1e-12 * variance).sqrt());
        self.rows.push(row);
    }

    /// `L⁻¹ b`.
    pub fn forward(&self, mut b: Vec<f64>) -> Vec<f64> {
        for (i, row) in self.rows.iter().enumerate() {
            b[i] = (b[i] - dot(&row[..i], &b)) / row[i];
        }
        b
    }

    /// `L⁻ᵀ b`.
    pub fn backward(&self, mut b: Vec<f64>) -> Vec<f64> {
        for (i, row) in self.rows.iter().enumerate().rev() {
            let solved = b[i] / row[i];
            b[i] = solved;
            b.iter_mut().zip(&row[..i]).for_each(|(b, factor)| *b -= factor * solved);
        }
        b
    }

    /// The lower triangle of `K⁻¹`, by rows.
    pub fn inverse(&self) -> Vec<Vec<f64>> {
        // Column `j` of `L⁻¹`, from its diagonal down.
        let column = |j: usize| {
            let mut column = Vec::with_capacity(self.rows.len() - j);
            for (i, row) in self.rows.iter().enumerate().skip(j) {
                column.push((f64::from(i == j) - dot(&row[j..i], &column)) / row[i]);
            }
            column
        };
        let columns: Vec<Vec<f64>> = (0..self.rows.len()).map(column).collect();
        let row = |i: usize| (0..=i).map(|j| dot(&columns[i], &columns[j][i - j..])).collect();
        (0..columns.len()).map(row).collect()
    }
}
