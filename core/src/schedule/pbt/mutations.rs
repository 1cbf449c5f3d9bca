//! Mutations: checking them, adding their keys to a space, and perturbing a config within their domains.

use indexmap::IndexMap;
use rand::RngExt;
use rand::seq::IndexedRandom;

use crate::ids::Tree;
use crate::reason::Invalid;
use crate::schedule::settings::Settings;
use crate::schedule::{Explore, Mutation};
use crate::space::{Range, Space};
use crate::value::{MAX_DEPTH, Map, Value, shown_key};

pub type Mutations = IndexMap<String, Mutation>;

/// Every mutation that is not nested, under its path of keys.
pub fn leaves(mutations: &Mutations) -> Vec<(Vec<String>, &Mutation)> {
    let mut found = Vec::new();
    for (key, mutation) in mutations {
        let inner = match mutation {
            Mutation::Nested(inner) => leaves(inner),
            leaf => vec![(Vec::new(), leaf)],
        };
        found.extend(inner.into_iter().map(|(path, leaf)| ([vec![key.clone()], path].concat(), leaf)));
    }
    found
}

pub fn check(explore: &Explore, settings: Settings) -> Result<(), Invalid> {
    if let Explore::Perturb { resample_probability, factors, .. } = explore {
        settings.within("resample_probability", *resample_probability, 0.0..=1.0)?;
        factors.iter().try_for_each(|factor| settings.above("perturbation_factors", *factor, 0.0))?;
        if factors.is_empty() {
            return Err(settings.refuse("`perturbation_factors` is empty", "give factors such as (1.2, 0.8)"));
        }
    }
    for (path, mutation) in leaves(explore.mutations()) {
        let key = path.iter().map(|key| shown_key(key)).collect::<Vec<_>>().join("/");
        let is_range = matches!(mutation, Mutation::Domain(Space::Float { .. } | Space::Int { .. }));
        if path.len() > MAX_DEPTH {
            let cause = format!("`{key}` is nested more than {MAX_DEPTH} levels deep");
            return Err(settings.refuse(&cause, "flatten the config"));
        }
        if matches!(explore, Explore::Bandit { .. }) && !is_range {
            let cause = format!("the bounds of `{key}` are no range of numbers");
            return Err(settings.refuse(&cause, "give them as [low, high]"));
        }
        if let Some(domain) = domain(mutation) {
            let checked = Space::Map([(key, domain)].into()).validate();
            checked.map_err(|invalid| Invalid(format!("{}: the mutation of {invalid}", settings.0)))?;
        }
    }
    Ok(())
}

fn domain(mutation: &Mutation) -> Option<Space> {
    match mutation {
        Mutation::Listed(values) => Some(Space::Choice(values.iter().cloned().map(Space::Const).collect())),
        // A grid would multiply the population.
        Mutation::Domain(Space::Grid(options)) => Some(Space::Choice(options.clone())),
        Mutation::Domain(domain) => Some(domain.clone()),
        Mutation::Nested(_) | Mutation::Driver => None,
    }
}

pub fn complete(mutations: &Mutations, space: &mut Space) {
    if let Space::Const(Value::Map(constants)) = space {
        *space = Space::Map(constants.drain(..).map(|(key, value)| (key, Space::Const(value))).collect());
    }
    let Space::Map(parts) = space else { return };
    for (key, mutation) in mutations {
        if let Mutation::Nested(inner) = mutation {
            complete(inner, parts.entry(key.clone()).or_default());
        } else if let Some(domain) = domain(mutation) {
            parts.entry(key.clone()).or_insert(domain);
        }
    }
}

pub fn collect_trees(mutations: &Mutations, trees: &mut Vec<Tree>) {
    leaves(mutations)
        .into_iter()
        .filter_map(|(_, leaf)| domain(leaf))
        .for_each(|domain| domain.collect_trees(trees));
}

/// The place of a path in a config, made if it is missing. `None` if the config has something other than a
/// dict on the way, as one branch of a conditional space may.
pub fn slot<'a>(config: &'a mut Value, path: &[String]) -> Option<&'a mut Value> {
    let Some((key, rest)) = path.split_first() else { return Some(config) };
    let Value::Map(map) = config else { return None };
    let missing = || if rest.is_empty() { Value::Null } else { Value::Map(Map::new()) };
    slot(map.entry(key.clone()).or_insert_with(missing), rest)
}

/// Changes every mutated key of `config`, and returns the paths that the driver must draw instead.
pub fn perturb(
    config: &mut Value,
    mutations: &Mutations,
    resample_probability: f64,
    factors: &[f64],
    rng: &mut impl rand::Rng,
) -> Vec<Vec<String>> {
    let mut redraw = Vec::new();
    for (path, mutation) in leaves(mutations) {
        let Some(value) = slot(config, &path) else { continue };
        let domain = domain(mutation);
        let resample = rng.random_bool(resample_probability);
        let factor = *factors.choose(rng).expect("there is a factor, by `check`");
        let moved = match &domain {
            _ if resample => None,
            Some(Space::Choice(options)) => neighbour(value, options, rng),
            Some(domain) => Range::of(domain).ok().and_then(|range| scaled_within(value, factor, &range)),
            None => scaled(value, factor),
        };
        match (moved, domain) {
            (Some(moved), _) => *value = moved,
            (None, Some(domain)) => {
                let drawn = domain.sample(rng);
                *value = match (Range::of(&domain), drawn.as_f64()) {
                    (Ok(range), Some(number)) if !matches!(drawn, Value::Int(_)) => {
                        fitted(number, value, &range)
                    }
                    _ => drawn,
                };
            }
            (None, None) => redraw.push(path),
        }
    }
    redraw
}

/// The option to the left or right of `value`, if that is listed. The ends are their own neighbours.
fn neighbour(value: &Value, options: &[Space], rng: &mut impl rand::Rng) -> Option<Value> {
    let place = |same: &dyn Fn(&Value) -> bool| {
        options.iter().position(|option| matches!(option, Space::Const(listed) if same(listed)))
    };
    let at = place(&|listed| listed == value)
        .or_else(|| place(&|listed| number(listed).is_some_and(|listed| Some(listed) == number(value))))?;
    let next = if rng.random() { at.saturating_sub(1) } else { (at + 1).min(options.len() - 1) };
    Some(options[next].sample(rng))
}

/// What a NumPy scalar stands for, and any other value as it is.
fn plain(value: &Value) -> &Value {
    if let Value::Opaque(opaque) = value { &opaque.shown } else { value }
}

/// A value that can be multiplied: no bool, and nothing infinite.
pub fn number(value: &Value) -> Option<f64> {
    value.as_f64().filter(|number| number.is_finite() && !matches!(plain(value), Value::Bool(_)))
}

fn is_int(value: &Value) -> bool {
    matches!(plain(value), Value::Int(_))
}

/// The product, but at least one `step` away, so that rounding cannot leave a small value stuck.
fn product(number: f64, factor: f64, step: f64) -> f64 {
    let change = number * (factor - 1.0);
    if factor != 1.0 && change.abs() < step { number + step.copysign(change) } else { number * factor }
}

/// For a mutation whose domain only the driver knows. It keeps its sign, since zero is often no valid value.
fn scaled(value: &Value, factor: f64) -> Option<Value> {
    let number = number(value)?;
    if !is_int(value) {
        return Some(number * factor).filter(|product| product.is_finite()).map(Value::Float);
    }
    let moved = product(number, factor, 1.0).round();
    Some(Value::Int(if moved * number > 0.0 { moved } else { number } as i64))
}

fn scaled_within(value: &Value, factor: f64, range: &Range) -> Option<Value> {
    let step = match *range {
        Range::Int { step, .. } => step as f64,
        Range::Float { step, .. } | Range::Normal { step, .. } => {
            step.unwrap_or(0.0).max(if stays_int(value, range) { 1.0 } else { 0.0 })
        }
    };
    let moved = Some(product(number(value)?, factor, step)).filter(|moved| moved.is_finite())?;
    Some(fitted(moved, value, range))
}

/// Whether an int stays one under a range of floats: 32 does under 16 to 128, but 0 does not under 0 to 1.
fn stays_int(value: &Value, range: &Range) -> bool {
    let whole = |step: Option<f64>| step.is_none_or(|step| step.fract() == 0.0);
    is_int(value)
        && match *range {
            Range::Int { .. } => true,
            Range::Float { low, high, step, .. } => {
                whole(step) && high - low > 2.0 && low.abs().max(high.abs()) < 1e15
            }
            Range::Normal { sd, step, .. } => whole(step) && sd > 1.0,
        }
}

/// The value of `range` that is nearest to `target` and has the type of `like`.
pub fn fitted(target: f64, like: &Value, range: &Range) -> Value {
    match (range.nearest(target), *range) {
        (Value::Float(nearest), Range::Float { low, high, step: None, .. }) if stays_int(like, range) => {
            Value::Int(nearest.round().clamp(low.ceil(), high.next_down().floor()) as i64)
        }
        (Value::Float(nearest), _) if stays_int(like, range) => Value::Int(nearest.round() as i64),
        (nearest, _) => nearest,
    }
}
