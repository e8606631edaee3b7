//! Pose geometry, datasets, crops, augmentation, rendered heads and drawing.
//!
//! A [`DatasetSpec`] opens as a [`Source`], which reads a [`Dataset`] of [`Sample`]s and loads their images.
//! [`Input`] cuts a network's input out of an image, and [`Augment`] varies that cut for training.

mod csv_file;
mod dataset;
pub mod draw;
mod image_ref;
mod photo;
mod random;
mod region;
mod render;
mod thumbnail;
mod view;
mod zbuffer;

pub use csv_file::{CsvFile, CsvRow, spreadsheet_text};
pub use dataset::{
    Boxes, DataFile, Dataset, DatasetSpec, Format, ImageSource, NO_FACE, Overlap, Sample, Skipped, Source,
    SplitIndices, TABLE_COLUMNS, TableWriter, canonical, groups_of, split_by_group, subset, write_biwi_layout,
};
pub use engine_task::{Label, Pose};
pub use image::RgbImage;
pub use image_ref::ImageRef;
pub use photo::{
    MAX_PIXELS, animation_frames, decode_image, has_ending, has_further_pages, is_clutter, is_image, is_image_name,
    load_image,
};
pub use region::{BoxKind, FaceBox, Region};
pub use render::{HeadPlace, Portrait, render_head};
pub use thumbnail::{Thumbnail, find_copies};
pub use view::{Augment, AugmentSettings, Crop, Input, InputSettings, Normalize, Recipe, SampleViews, StoredPatch};
