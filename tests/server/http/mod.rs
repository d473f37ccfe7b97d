//! The HTTP routes.

mod openapi;
mod publishing;
mod rules;
