//! Datasets as the steps see them: read, hashed, split, and checked for leaks.

mod copies;
mod leaks;
mod loaded;
mod provenance;
mod split;
mod video;
mod views;

pub use copies::Copies;
pub use engine_faces::Overlap;
pub use leaks::ensure_apart;
pub use loaded::{Data, Listing, Part, images_in};
pub use provenance::{are_whole_images, training_data};
pub use split::{HeldOut, Split};
pub use video::frame_order;
pub use views::Views;
