//! The dataset of rendered heads.

use anyhow::{Result, ensure};
use rayon::prelude::*;

use super::{Annotation, Dataset, DatasetSpec, ImageSource, Sample};
use crate::{BoxKind, Portrait, Region};

const MAX_IMAGES: u64 = 1_000_000;

pub(super) fn read(spec: &DatasetSpec) -> Result<Dataset> {
    let seed = spec.seed.unwrap_or(0);
    let first = spec.first_person.unwrap_or(1);
    let persons = spec.persons.unwrap_or(150);
    let each = spec.images_per_person.unwrap_or(20);
    let images = u64::from(persons) * u64::from(each);
    ensure!(
        (1..=MAX_IMAGES).contains(&images),
        "{persons} persons with {each} images each make {images} images, which must be from 1 to {MAX_IMAGES}"
    );
    ensure!(first.checked_add(persons).is_some(), "`first_person` is too large");
    let portraits =
        (0..persons * each).into_par_iter().map(|i| Portrait { seed, person: first + i / each, index: i % each });
    Ok(Dataset { samples: portraits.map(sample).collect(), skipped: Vec::new() })
}

fn sample(portrait: Portrait) -> Sample {
    let (pose, face) = portrait.label();
    let person = format!("{:02}", portrait.person);
    let name = format!("{person}/{:03}.png", portrait.index);
    let region = Region::Face(face, BoxKind::Landmarks);
    Annotation { pose, region, head: None, group: person.clone(), extra: vec![("person", person)] }
        .into_sample(name, ImageSource::Rendered(portrait))
}
