//! The native part of the Python package. Its types are in `_native.pyi`, and data crosses as the commands' own JSON.

mod error;
mod experiment;
mod model;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use super::error::EngineError;
    #[pymodule_export]
    use super::experiment::{Request, main, manifest, start_workers_with, table_names};
    #[pymodule_export]
    use super::model::Model;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
