//! What is wrong with a space, and how two spaces differ, in words.

use super::{Range, Space, flat_key};
use crate::reason::Invalid;
use crate::value::{MAX_DEPTH, Value};

/// A message shows at most so many characters of a constant, and so many options of a choice.
const SHOWN_CHARS: usize = 60;
const SHOWN_OPTIONS: usize = 8;

pub(super) fn validate(space: &Space, key: &str, depth: usize) -> Result<(), Invalid> {
    let refuse = |cause: &str, hint: &str| Err(Invalid(format!("{} {cause}\n\nhint: {hint}", subject(key))));
    if depth > MAX_DEPTH {
        return refuse(&format!("is nested more than {MAX_DEPTH} levels deep"), "flatten the search space");
    }
    let inside = |name: &str, part| validate(part, &flat_key(key, name), depth + 1);
    match space {
        Space::Const(_) => Ok(()),
        Space::Float { .. } | Space::Int { .. } | Space::Normal { .. } => match Range::of(space) {
            Ok(_) => Ok(()),
            Err(flaw) => refuse(&format!("{}: {}", flaw.cause, describe(space)), flaw.hint),
        },
        Space::Choice(options) if options.is_empty() => {
            refuse("is an empty choice", "list at least one value")
        }
        Space::Grid(options) if options.is_empty() => refuse("is an empty grid", "list at least one value"),
        Space::Choice(options) | Space::Grid(options) => {
            options.iter().try_for_each(|option| validate(option, key, depth + 1))
        }
        Space::Map(parts) => parts.iter().try_for_each(|(name, part)| inside(name, part)),
        Space::List(parts) | Space::Tuple(parts) => {
            parts.iter().enumerate().try_for_each(|(index, part)| inside(&index.to_string(), part))
        }
    }
}

pub(super) fn compare(old: &Space, new: &Space, key: &str, sentences: &mut Vec<String>) {
    match (old, new) {
        (Space::Map(old), Space::Map(new)) => {
            for (name, part) in old {
                let key = flat_key(key, name);
                match new.get(name) {
                    Some(other) => compare(part, other, &key, sentences),
                    None => sentences.push(format!("`{key}` is gone")),
                }
            }
            let added = new.keys().filter(|name| !old.contains_key(*name));
            sentences.extend(added.map(|name| format!("`{}` is new", flat_key(key, name))));
        }
        (Space::List(old), Space::List(new)) | (Space::Tuple(old), Space::Tuple(new))
            if old.len() == new.len() =>
        {
            for (index, (old, new)) in old.iter().zip(new).enumerate() {
                compare(old, new, &flat_key(key, &index.to_string()), sentences);
            }
        }
        (Space::Choice(old), Space::Choice(new)) | (Space::Grid(old), Space::Grid(new))
            if old.len() == new.len() =>
        {
            for (index, (old, new)) in old.iter().zip(new).enumerate() {
                let before = sentences.len();
                compare(old, new, key, sentences);
                sentences[before..]
                    .iter_mut()
                    .for_each(|text| text.push_str(&format!(" (in option {})", index + 1)));
            }
        }
        (Space::Const(old), Space::Const(new)) if same_constant(old, new) => {}
        _ if old == new => {}
        _ => sentences.push(format!("{} was {}, and is now {}", subject(key), describe(old), describe(new))),
    }
}

/// The same object need not pickle to the same bytes twice, so all opaque values count as equal.
fn same_constant(old: &Value, new: &Value) -> bool {
    match (old, new) {
        (Value::Opaque(_), Value::Opaque(_)) => true,
        (Value::Float(old), Value::Float(new)) => old == new || (old.is_nan() && new.is_nan()),
        (Value::List(old), Value::List(new)) | (Value::Tuple(old), Value::Tuple(new)) => {
            old.len() == new.len() && old.iter().zip(new).all(|(old, new)| same_constant(old, new))
        }
        (Value::Map(old), Value::Map(new)) => {
            old.len() == new.len()
                && old.iter().all(|(key, old)| new.get(key).is_some_and(|new| same_constant(old, new)))
        }
        _ => old == new,
    }
}

fn subject(key: &str) -> String {
    if key.is_empty() { "the search space".to_owned() } else { format!("`{key}`") }
}

fn describe(space: &Space) -> String {
    let scale = |log: bool| if log { " on a log scale" } else { "" };
    let steps = |step: Option<f64>| step.map(|step| format!(" in steps of {step:?}")).unwrap_or_default();
    match space {
        Space::Const(Value::Str(text)) => format!("'{}'", shortened(text)),
        Space::Const(value) => shortened(&value.to_string()),
        Space::Float { low, high, log, step } => {
            format!("floats from {low:?} to {high:?}{}{}", scale(*log), steps(*step))
        }
        Space::Int { low, high, log, step: 1 } => format!("integers from {low} to {high}{}", scale(*log)),
        Space::Int { low, high, log, step } => {
            format!("multiples of {step} from {low} to {high}{}", scale(*log))
        }
        Space::Normal { mean, sd, step } => {
            format!("normal with mean {mean:?} and deviation {sd:?}{}", steps(*step))
        }
        Space::Choice(options) => format!("a choice of [{}]", listed(options)),
        Space::Grid(options) => format!("a grid over [{}]", listed(options)),
        Space::Map(parts) => format!("a dict of length {}", parts.len()),
        Space::List(parts) => format!("a list of length {}", parts.len()),
        Space::Tuple(parts) => format!("a tuple of length {}", parts.len()),
    }
}

fn listed(options: &[Space]) -> String {
    let mut shown: Vec<_> = options.iter().take(SHOWN_OPTIONS).map(describe).collect();
    if options.len() > SHOWN_OPTIONS {
        shown.push(format!("and {} more", options.len() - SHOWN_OPTIONS));
    }
    shown.join(", ")
}

pub(crate) fn shortened(text: &str) -> String {
    match text.char_indices().nth(SHOWN_CHARS) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}
