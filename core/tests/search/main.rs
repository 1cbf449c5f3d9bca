//! Spaces and searchers, through their public interface.

mod conformance;
mod grids;
mod models;
mod spaces;
mod support;
