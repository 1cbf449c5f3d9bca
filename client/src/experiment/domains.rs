//! Reads the `[space]` table, in which `{ uniform = [0, 1] }` is what `tune.uniform(0, 1)` is in Python.

use toml::de::DeValue;
use tunefork_core::space::Space;

use super::node::Node;
use crate::error::Result;
use crate::space;

const DOMAINS: [&str; 13] = [
    "uniform",
    "loguniform",
    "quniform",
    "qloguniform",
    "randn",
    "qrandn",
    "randint",
    "lograndint",
    "qrandint",
    "qlograndint",
    "choice",
    "grid_search",
    "constant",
];

pub(super) fn keys<T: FromIterator<(String, Space)>>(table: &Node) -> Result<T> {
    let keys = table.entries()?.into_iter().map(|(name, node)| Ok((name, part(&node)?)));
    keys.collect()
}

fn part(node: &Node) -> Result<Space> {
    match node.value {
        DeValue::Array(_) => parts(node).map(Space::List),
        DeValue::Table(_) => {
            let entries = node.entries()?;
            let named = entries.iter().find(|(name, _)| DOMAINS.contains(&name.to_lowercase().as_str()));
            match (named, &entries[..]) {
                (Some((name, arguments)), [_]) => {
                    let domain = domain(&name.to_lowercase(), arguments)?;
                    domain.validate().map(|()| domain).map_err(|invalid| arguments.error(invalid))
                }
                (Some((name, _)), _) => Err(node.error(format!(
                    "`{name}` must be alone in its table\n\n\
                     hint: for a table that is no domain, write {{ constant = {{ ... }} }}"
                ))),
                // Much more likely a misspelt domain than a table of one list.
                (None, [(_, only)]) if node.is_inline() && only.value.is_array() => {
                    Err(only.error(format!("unknown domain\n\nhint: the domains are {}", DOMAINS.join(", "))))
                }
                (None, _) => keys(node).map(Space::Map),
            }
        }
        _ => node.plain().map(Space::Const),
    }
}

fn parts(list: &Node) -> Result<Vec<Space>> {
    if !list.value.is_array() {
        return Err(list.expected("a list"));
    }
    list.items().iter().map(part).collect()
}

fn arguments<'a, T, const N: usize>(
    list: &Node<'a>,
    names: [&str; N],
    read: fn(&Node<'a>) -> Result<T>,
) -> Result<[T; N]> {
    let values = list.items().iter().map(read).collect::<Result<Vec<_>>>()?;
    values.try_into().map_err(|_| list.expected(&format!("[{}]", names.join(", "))))
}

fn domain(name: &str, list: &Node) -> Result<Space> {
    let log = name.contains("log");
    Ok(match name {
        "uniform" | "loguniform" => {
            let [low, high] = arguments(list, ["lower", "upper"], Node::number)?;
            Space::Float { low, high, log, step: None }
        }
        "quniform" | "qloguniform" => {
            let [low, high, step] = arguments(list, ["lower", "upper", "q"], Node::number)?;
            Space::Float { low, high, log, step: Some(step) }
        }
        "randn" => arguments(list, ["mean", "sd"], Node::number).map(|[mean, sd]| space::randn(mean, sd))?,
        "qrandn" => {
            let [mean, sd, step] = arguments(list, ["mean", "sd", "q"], Node::number)?;
            Space::Normal { mean, sd, step: Some(step) }
        }
        "randint" | "lograndint" | "qrandint" | "qlograndint" => {
            let [low, upper, step] = match name.starts_with('q') {
                true => arguments(list, ["lower", "upper", "q"], Node::integer::<i64>)?,
                false => {
                    arguments(list, ["lower", "upper"], Node::integer).map(|[low, upper]| [low, upper, 1])?
                }
            };
            if step == 1 && low >= upper {
                return Err(list.error(format!("no whole number is at least {low} and below {upper}")));
            }
            // As in Ray, the upper bound is included unless the step is 1.
            Space::Int { low, high: if step == 1 { upper - 1 } else { upper }, log, step }
        }
        "choice" => Space::Choice(parts(list)?),
        "grid_search" => Space::Grid(parts(list)?),
        _ => Space::Const(list.plain()?),
    })
}
