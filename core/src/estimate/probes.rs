//! Picks the few configs that are likely to need most.

use crate::space::Space;
use crate::value::Value;

/// At most so many of a choice's options are tried where their sizes cannot be compared.
const MAX_KINDS: usize = 6;

/// First every domain at its lower end, since a small patch or stride can be the expensive one. Then every domain
/// at its upper end, once for each option of the choices that have no order, such as kinds of model.
///
/// The small one leads because a first trial also holds the imports that its template has yet to learn, and
/// later trials share those.
pub fn probes(space: &Space) -> Vec<Value> {
    let mut configs = Vec::new();
    for config in
        [corner(space, false, 0)].into_iter().chain((0..MAX_KINDS).map(|kind| corner(space, true, kind)))
    {
        if !configs.contains(&config) {
            configs.push(config);
        }
    }
    configs
}

fn corner(space: &Space, upper: bool, kind: usize) -> Value {
    let each = |parts: &[Space]| parts.iter().map(|part| corner(part, upper, kind)).collect::<Vec<_>>();
    match *space {
        Space::Const(ref value) => value.clone(),
        Space::Float { low, high, step: None, .. } => {
            Value::Float(if upper { high.next_down().max(low) } else { low })
        }
        Space::Float { low, high, .. } => Value::Float(if upper { high } else { low }),
        Space::Int { low, high, step, .. } => Value::Int(if upper {
            high.saturating_sub(high.checked_rem_euclid(step).unwrap_or(0))
        } else {
            low.saturating_add(low.saturating_neg().checked_rem_euclid(step).unwrap_or(0))
        }),
        // Its tails may be values that the trainable cannot take, and it is rarely a size.
        Space::Normal { mean, step, .. } => {
            Value::Float(step.map_or(mean, |step| (mean / step).round() * step))
        }
        Space::Choice(ref options) | Space::Grid(ref options) => pick(each(options), upper, kind),
        Space::Map(ref parts) => parts.iter().map(|(key, part)| (key, corner(part, upper, kind))).collect(),
        Space::List(ref parts) => Value::List(each(parts)),
        Space::Tuple(ref parts) => Value::Tuple(each(parts)),
    }
}

/// The largest or smallest of the options that are sizes competes with each of the others, such as `None`.
fn pick(options: Vec<Value>, upper: bool, kind: usize) -> Value {
    let (sized, others): (Vec<_>, Vec<_>) = options.into_iter().partition(|option| size(option).is_some());
    let key = |option: &Value| size(option).unwrap_or_default() * if upper { 1.0 } else { -1.0 };
    let mut kinds: Vec<_> =
        sized.into_iter().max_by(|a, b| key(a).total_cmp(&key(b))).into_iter().chain(others).collect();
    if kinds.is_empty() { Value::Null } else { kinds.swap_remove(kind % kinds.len()) }
}

/// A number, or the sum of a list of them, such as the widths of layers.
fn size(value: &Value) -> Option<f64> {
    match value {
        Value::Bool(_) => None,
        Value::List(items) | Value::Tuple(items) => items.iter().map(size).sum(),
        other => other.as_f64(),
    }
}
