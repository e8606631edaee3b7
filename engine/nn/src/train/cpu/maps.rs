//! The memory of all maps and their gradients, and each thread's scratch space.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ops::{Deref, DerefMut, Range};

use anyhow::Result;

use super::pass::Extent;
use crate::pages::Pages;
use crate::simd::lanes::Lanes;
use crate::simd::line::Line;
use crate::train::program::{InputGradient, Layer, LayerKind, Program};
use crate::workers::Disjoint;

/// Where a map or its gradient lies.
#[derive(Clone, Copy)]
pub struct Place {
    start: usize,
    pub extent: Extent,
}

pub struct Maps {
    lines: Pages<Line>,
    values: Vec<Place>,
    gradients: Vec<Place>,
}

impl Maps {
    /// Holds the maps from `first_map` on. `runs` are the layers that are computed together.
    pub fn new<L: Lanes>(program: &Program, runs: &[Range<usize>], first_map: usize, groups: usize) -> Result<Self> {
        let extents: Vec<_> = program.maps.iter().map(|&shape| Extent::new::<L>(shape, groups)).collect();
        let mut len = 0;
        let mut allocate = |lines: usize| {
            len += lines;
            len - lines
        };
        let values = extents
            .iter()
            .enumerate()
            .map(|(map, &extent)| Place { start: allocate(if map < first_map { 0 } else { extent.lines() }), extent });
        let values = values.collect();
        let buffers = gradient_buffers(program, runs);
        let largest = |buffer| {
            let users = extents.iter().zip(&buffers).filter(|(_, own)| **own == Some(buffer));
            users.map(|(extent, _)| extent.lines()).max()
        };
        let starts: Vec<_> = (0..).map_while(largest).map(allocate).collect();
        let gradients =
            extents.iter().zip(&buffers).map(|(&extent, buffer)| Place { start: starts[buffer.unwrap_or(0)], extent });
        Ok(Self { gradients: gradients.collect(), lines: Pages::zeroed(len)?, values })
    }

    pub fn shared(&mut self) -> SharedMaps<'_> {
        SharedMaps { lines: Disjoint::new(&mut self.lines), values: &self.values, gradients: &self.gradients }
    }

    pub fn value(&mut self, map: usize) -> &mut [Line] {
        &mut self.lines[self.values[map].start..][..self.values[map].extent.lines()]
    }

    pub fn gradient(&mut self, map: usize) -> &mut [Line] {
        &mut self.lines[self.gradients[map].start..][..self.gradients[map].extent.lines()]
    }
}

/// Whether the backward pass turns the output's gradient into the input's where it lies.
pub fn works_in_place(layer: &Layer) -> bool {
    matches!(layer.kind, LayerKind::Channelwise(_) | LayerKind::Elementwise { .. } | LayerKind::Dropout(_))
}

/// Numbers a buffer for each map that has a gradient. They are used again as soon as can be, and so stay in the cache.
fn gradient_buffers(program: &Program, runs: &[Range<usize>]) -> Vec<Option<usize>> {
    let mut buffers = vec![None; program.maps.len()];
    buffers[program.maps.len() - 1] = Some(0);
    for run in runs.iter().rev() {
        let last_live = program.layers[run.end - 1].target;
        for layer in program.layers[run.clone()].iter().rev() {
            if layer.source.gradient == InputGradient::Write && works_in_place(layer) {
                buffers[layer.source.map] = buffers[layer.target];
            }
            for source in layer.kind.skip().into_iter().chain([layer.source]) {
                if source.gradient == InputGradient::Write && buffers[source.map].is_none() {
                    buffers[source.map] = (0..).find(|&buffer| !buffers[..=last_live].contains(&Some(buffer)));
                }
            }
        }
    }
    buffers
}

/// The maps while several threads work on them.
pub struct SharedMaps<'a> {
    lines: Disjoint<'a, Line>,
    pub values: &'a [Place],
    pub gradients: &'a [Place],
}

impl SharedMaps<'_> {
    /// Those of `planes` that the map has.
    ///
    /// # Safety
    /// Nothing may write them while the result is alive.
    pub unsafe fn read(&self, place: Place, planes: &Range<usize>) -> &[Line] {
        let (start, len) = span(place, planes);
        // SAFETY: passed on to the caller.
        unsafe { self.lines.read(start, len) }
    }

    /// # Safety
    /// No other reference to these planes may be alive while the result is.
    #[allow(clippy::mut_from_ref)]
    pub unsafe fn write(&self, place: Place, planes: &Range<usize>) -> &mut [Line] {
        let (start, len) = span(place, planes);
        // SAFETY: passed on to the caller.
        unsafe { self.lines.slice(start, len) }
    }
}

fn span(Place { start, extent }: Place, planes: &Range<usize>) -> (usize, usize) {
    (start + planes.start * extent.stride, (planes.end.min(extent.planes) - planes.start) * extent.stride)
}

thread_local!(static SCRATCH: Cell<Vec<Line>> = const { Cell::new(Vec::new()) });

/// Lines that a thread has for itself. They hold whatever it left there.
pub struct Scratch(Vec<Line>);

impl Scratch {
    pub fn at_least(len: usize) -> Self {
        let mut lines = SCRATCH.take();
        lines.resize(len.max(lines.len()), Line::ZERO);
        Self(lines)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        SCRATCH.set(std::mem::take(&mut self.0));
    }
}

impl Deref for Scratch {
    type Target = [Line];

    #[inline(always)]
    fn deref(&self) -> &[Line] {
        &self.0
    }
}

impl DerefMut for Scratch {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [Line] {
        &mut self.0
    }
}
