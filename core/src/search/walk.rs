//! One pass over a layout, which makes a config from what is given, a source of values and a grid point.

use super::Point;
use super::layout::{Form, Node, Shape, part_of, running_total};
use crate::space::{Range, pick};
use crate::value::Value;

/// Where the values of the domains come from.
#[derive(Clone, Copy)]
pub(super) enum Source<'a> {
    /// 64 bits for each domain's number.
    Draws(&'a dyn Fn(usize) -> u64),
    /// Sorted by domain.
    Point(&'a Point),
}

impl Source<'_> {
    fn stored(point: &Point, dim: usize) -> f64 {
        point.0.binary_search_by_key(&dim, |(dim, _)| *dim as usize).map_or(0.0, |at| point.0[at].1)
    }

    fn number(self, dim: usize, range: &Range) -> Value {
        match self {
            Self::Draws(bits) => range.draw(bits(dim)),
            Self::Point(point) => range.nearest(Self::stored(point, dim)),
        }
    }

    pub fn option(self, dim: usize, options: usize) -> usize {
        match self {
            Self::Draws(bits) => pick(bits(dim), options),
            Self::Point(point) => (Self::stored(point, dim) as usize).min(options - 1),
        }
    }
}

/// Notes the domains on its way.
pub(super) struct Walk<'a> {
    source: Source<'a>,
    pub point: Vec<(u32, f64)>,
    /// Domains that were given a value from outside them. They have no coordinate.
    pub strays: Vec<usize>,
    /// Domains that were given no value.
    pub drawn: Vec<usize>,
}

impl<'a> Walk<'a> {
    pub fn new(source: Source<'a>) -> Self {
        Self { source, point: Vec::new(), strays: Vec::new(), drawn: Vec::new() }
    }

    fn visit(&mut self, dim: usize, given: Option<&Value>, coordinate: Option<f64>) {
        match coordinate {
            Some(coordinate) => self.point.push((dim as u32, coordinate)),
            None => self.strays.push(dim),
        }
        if given.is_none() {
            self.drawn.push(dim);
        }
    }

    pub fn value(&mut self, node: &Node, given: Option<&Value>, mut grid_point: u64) -> Value {
        match (&node.shape, given) {
            (Shape::Const(value), _) => given.unwrap_or(value).clone(),
            (Shape::Range { dim, range }, _) => {
                let value = given.cloned().unwrap_or_else(|| self.source.number(*dim, range));
                self.visit(*dim, given, value.as_f64().filter(|number| range.holds(*number)));
                value
            }
            (Shape::Choice { dim, options } | Shape::Grid { dim, options, .. }, Some(value)) => {
                let index = super::given::option_for(options, value);
                self.visit(*dim, given, index.map(|index| index as f64));
                index.map_or_else(|| value.clone(), |index| self.value(&options[index], given, grid_point))
            }
            (Shape::Choice { dim, options }, None) => {
                let index = self.source.option(*dim, options.len());
                self.visit(*dim, given, Some(index as f64));
                self.value(&options[index], None, grid_point)
            }
            (Shape::Grid { dim, options, ends }, None) => {
                let drawn;
                let ends = match ends {
                    Some(ends) => ends,
                    None => {
                        drawn = running_total(
                            options.iter().map(|option| Some(option.points(None, self.source))),
                        );
                        drawn.as_deref().unwrap_or_default()
                    }
                };
                let index = ends.partition_point(|end| *end <= grid_point).min(options.len() - 1);
                self.visit(*dim, given, Some(index as f64));
                self.value(&options[index], None, grid_point - ends[..index].last().unwrap_or(&0))
            }
            (Shape::Group { dims, .. }, Some(value)) if !node.opens(value) => {
                self.strays.extend(dims.clone().take(1));
                value.clone()
            }
            (Shape::Group { form, parts, axes, .. }, _) => {
                let mut values = vec![Value::Null; parts.len()];
                for &axis in axes {
                    let (name, part) = parts.get_index(axis).expect("an axis is the index of a part");
                    let given = given.and_then(|value| part_of(value, name));
                    let points = part.points(given, self.source);
                    values[axis] = self.value(part, given, grid_point % points);
                    grid_point /= points;
                }
                match form {
                    Form::Map => parts.keys().zip(values).collect(),
                    Form::List => Value::List(values),
                    Form::Tuple => Value::Tuple(values),
                }
            }
        }
    }
}
