//! Embedding the library, and shutting down.

mod library;
mod shutdown;
