//! A space with its domains numbered: it turns draws or a [`Point`] into a config, and counts its grid.
//!
//! Domains are numbered depth first with keys sorted, so the order in which a dict was written changes no draw.

use indexmap::IndexMap;

use super::walk::{Source, Walk};
use super::{Point, Proposal};
use crate::space::{Range, Space, flat_key};
use crate::value::Value;

pub(super) struct Layout {
    pub root: Node,
    pub dims: Vec<Dim>,
}

/// One domain.
pub(super) struct Dim {
    pub key: String,
    pub kind: Kind,
    /// The choice, and the option of it, that this domain belongs to. That choice has a lower number.
    pub parent: Option<(usize, usize)>,
}

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Range(Range),
    /// `ordered`: its options are three or more numbers that rise or fall. `holds_grid`: one of them has a grid.
    Choice {
        options: usize,
        ordered: bool,
        holds_grid: bool,
    },
    Grid,
}

pub(super) struct Node {
    pub shape: Shape,
    /// How many points its grid has; `None` if that depends on a draw.
    points: Option<u64>,
}

pub(super) enum Shape {
    Const(Value),
    Range {
        dim: usize,
        range: Range,
    },
    Choice {
        dim: usize,
        options: Vec<Node>,
    },
    /// `ends` is the running total of the options' points, where no draw changes it.
    Grid {
        dim: usize,
        options: Vec<Node>,
        ends: Option<Vec<u64>>,
    },
    /// A map, or a list or tuple keyed by index. `axes` lists the parts by key; the first varies fastest.
    Group {
        form: Form,
        parts: Box<IndexMap<String, Node>>,
        axes: Vec<usize>,
        /// The numbers of the domains inside it.
        dims: std::ops::Range<usize>,
    },
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Form {
    Map,
    List,
    Tuple,
}

impl Layout {
    /// `space` must be valid.
    pub fn new(space: &Space) -> Self {
        let mut dims = Vec::new();
        let root = Node::new(space, "", None, &mut dims);
        Self { root, dims }
    }

    /// The key of a grid in this space, if there is one.
    pub fn grid_key(&self) -> Option<&str> {
        self.dims.iter().find(|dim| matches!(dim.kind, Kind::Grid)).map(|dim| dim.key.as_str())
    }

    /// How many points the grid has, unless that depends on a draw.
    pub fn fixed_points(&self) -> Option<u64> {
        self.root.points
    }

    /// Where a whole config lies, or the key that it lacks or has outside the space. Constants do not matter.
    pub fn locate(&self, config: &Value) -> Result<Point, &str> {
        let walk = self.walk_given(config);
        walk.strays
            .iter()
            .chain(&walk.drawn)
            .next()
            .map_or(Ok(Point(walk.point)), |&dim| Err(&self.dims[dim].key))
    }

    /// The keys at which a partial config leaves the space.
    pub fn strays(&self, config: &Value) -> Vec<&str> {
        self.walk_given(config).strays.iter().map(|&dim| self.dims[dim].key.as_str()).collect()
    }

    fn walk_given(&self, config: &Value) -> Walk<'static> {
        let mut walk = Walk::new(Source::Draws(&|_| 0));
        walk.value(&self.root, Some(config), 0);
        walk
    }

    /// The config at one point of the grid. What `given` holds stands; `source` supplies the rest.
    pub fn propose(&self, given: Option<&Value>, source: Source<'_>, grid_point: u64) -> Proposal {
        let mut walk = Walk::new(source);
        let config = walk.value(&self.root, given, grid_point);
        let visited = walk.point.iter().map(|(dim, _)| *dim as usize).chain(walk.strays);
        let keys = visited.map(|dim| &self.dims[dim].key);
        let mut searched: Vec<_> = keys.filter(|key| !key.is_empty()).cloned().collect();
        searched.sort_unstable();
        searched.dedup();
        Proposal { config, point: Point(walk.point), searched }
    }
}

impl Node {
    fn new(space: &Space, key: &str, parent: Option<(usize, usize)>, dims: &mut Vec<Dim>) -> Self {
        let dim = dims.len();
        let mut options_of = |options: &[Space]| -> Vec<Self> {
            dims.push(Dim { key: key.to_owned(), kind: Kind::Grid, parent });
            options
                .iter()
                .enumerate()
                .map(|(index, option)| Self::new(option, key, Some((dim, index)), dims))
                .collect()
        };
        let indexed = |parts| {
            <[Space]>::iter(parts).enumerate().map(|(index, part)| (index.to_string(), part)).collect()
        };
        match space {
            Space::Const(value) => Self { shape: Shape::Const(value.clone()), points: Some(1) },
            Space::Float { .. } | Space::Int { .. } | Space::Normal { .. } => {
                let Ok(range) = Range::of(space) else { unreachable!("the space was validated") };
                dims.push(Dim { key: key.to_owned(), kind: Kind::Range(range), parent });
                Self { shape: Shape::Range { dim, range }, points: Some(1) }
            }
            Space::Choice(spaces) => {
                let options = options_of(spaces);
                let holds_grid = options.iter().any(|option| option.points != Some(1));
                dims[dim].kind =
                    Kind::Choice { options: options.len(), ordered: is_ordered(spaces), holds_grid };
                let points = options[0]
                    .points
                    .filter(|first| options.iter().all(|option| option.points == Some(*first)));
                Self { shape: Shape::Choice { dim, options }, points }
            }
            Space::Grid(spaces) => {
                let options = options_of(spaces);
                let ends: Option<Vec<u64>> = running_total(options.iter().map(|option| option.points));
                let points = ends.as_ref().and_then(|ends| ends.last().copied());
                Self { shape: Shape::Grid { dim, options, ends }, points }
            }
            Space::Map(parts) => {
                let parts = parts.iter().map(|(name, part)| (name.clone(), part)).collect();
                Self::group(Form::Map, parts, key, parent, dims)
            }
            Space::List(parts) => Self::group(Form::List, indexed(parts), key, parent, dims),
            Space::Tuple(parts) => Self::group(Form::Tuple, indexed(parts), key, parent, dims),
        }
    }

    fn group(
        form: Form,
        spaces: Vec<(String, &Space)>,
        key: &str,
        parent: Option<(usize, usize)>,
        dims: &mut Vec<Dim>,
    ) -> Self {
        let mut axes: Vec<usize> = (0..spaces.len()).collect();
        if form == Form::Map {
            axes.sort_unstable_by_key(|&axis| &spaces[axis].0);
        }
        let first = dims.len();
        let unset = || Self { shape: Shape::Const(Value::Null), points: Some(1) };
        let mut parts: IndexMap<_, _> = spaces.iter().map(|(name, _)| (name.clone(), unset())).collect();
        for &axis in &axes {
            let (name, space) = &spaces[axis];
            parts[axis] = Self::new(space, &flat_key(key, name), parent, dims);
        }
        let points =
            parts.values().try_fold(1, |points: u64, part| Some(points.saturating_mul(part.points?)));
        Self { shape: Shape::Group { form, parts: Box::new(parts), axes, dims: first..dims.len() }, points }
    }

    /// How many points its grid has once `given` has settled some axes and `source` the choices.
    pub fn points(&self, given: Option<&Value>, source: Source<'_>) -> u64 {
        match (&self.shape, given, self.points) {
            (_, None, Some(points)) => points,
            (Shape::Const(_) | Shape::Range { .. }, ..) => 1,
            (Shape::Choice { options, .. } | Shape::Grid { options, .. }, Some(value), _) => {
                super::given::option_for(options, value)
                    .map_or(1, |index| options[index].points(given, source))
            }
            (Shape::Choice { dim, options }, None, _) => {
                options[source.option(*dim, options.len())].points(None, source)
            }
            (Shape::Grid { options, .. }, None, _) => {
                options.iter().fold(0, |sum, option| sum.saturating_add(option.points(None, source)))
            }
            (Shape::Group { .. }, Some(value), _) if !self.opens(value) => 1,
            (Shape::Group { parts, .. }, ..) => parts.iter().fold(1, |product, (name, part)| {
                product.saturating_mul(part.points(given.and_then(|value| part_of(value, name)), source))
            }),
        }
    }

    /// Whether this is a group that `value` fills part by part, as opposed to replacing it whole.
    pub fn opens(&self, value: &Value) -> bool {
        match (&self.shape, value) {
            (Shape::Group { form: Form::Map, .. }, Value::Map(_)) => true,
            (Shape::Group { parts, .. }, Value::Map(map)) => map.keys().all(|key| parts.contains_key(key)),
            (Shape::Group { form, parts, .. }, Value::List(items) | Value::Tuple(items)) => {
                *form != Form::Map && parts.len() == items.len()
            }
            _ => false,
        }
    }
}

/// The part of `value` under one key or index.
pub(super) fn part_of<'a>(value: &'a Value, name: &str) -> Option<&'a Value> {
    match value {
        Value::Map(map) => map.get(name),
        _ => value.get(name),
    }
}

pub(super) fn running_total(counts: impl Iterator<Item = Option<u64>>) -> Option<Vec<u64>> {
    let mut total = 0u64;
    counts
        .map(|count| {
            total = total.saturating_add(count?);
            Some(total)
        })
        .collect()
}

fn is_ordered(options: &[Space]) -> bool {
    let number = |option: &Space| match option {
        Space::Const(value) => value.as_f64(),
        _ => None,
    };
    options.iter().map(number).collect::<Option<Vec<f64>>>().is_some_and(|numbers| {
        numbers.len() > 2 && (numbers.is_sorted_by(|a, b| a < b) || numbers.is_sorted_by(|a, b| a > b))
    })
}
