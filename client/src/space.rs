//! Search spaces, under the names that Ray Tune gives them.

pub use tunefork_core::space::Space;
use tunefork_core::value::Value;

/// A float from `low` up to, but without, `high`.
pub fn uniform(low: f64, high: f64) -> Space {
    Space::Float { low, high, log: false, step: None }
}

/// Like [`uniform`], but uniform in the logarithm.
pub fn loguniform(low: f64, high: f64) -> Space {
    Space::Float { low, high, log: true, step: None }
}

/// A multiple of `step` from `low` to `high`, both included.
pub fn quniform(low: f64, high: f64, step: f64) -> Space {
    Space::Float { low, high, log: false, step: Some(step) }
}

/// An integer from `low` up to, but without, `high`.
pub fn randint(low: i64, high: i64) -> Space {
    Space::Int { low, high: high.saturating_sub(1), log: false, step: 1 }
}

/// Like [`randint`], but uniform in the logarithm.
pub fn lograndint(low: i64, high: i64) -> Space {
    Space::Int { low, high: high.saturating_sub(1), log: true, step: 1 }
}

/// A float from a normal distribution.
pub fn randn(mean: f64, sd: f64) -> Space {
    Space::Normal { mean, sd, step: None }
}

/// One of the values, at equal odds.
pub fn choice<V: Into<Value>>(values: impl IntoIterator<Item = V>) -> Space {
    Space::Choice(values.into_iter().map(constant).collect())
}

/// Every one of the values, in each sample.
pub fn grid_search<V: Into<Value>>(values: impl IntoIterator<Item = V>) -> Space {
    Space::Grid(values.into_iter().map(constant).collect())
}

pub fn constant(value: impl Into<Value>) -> Space {
    Space::Const(value.into())
}
