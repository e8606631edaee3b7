//! Tensors of a graph that is being written, with which a formula can be spelt as one.

use std::cell::RefCell;
use std::ops::{Add, Div, Mul, Sub};

use super::proto::{self, Attribute};
use super::writer::Writer;

#[derive(Default)]
pub struct Terms {
    pub writer: RefCell<Writer>,
    names: RefCell<Vec<String>>,
}

#[derive(Clone, Copy)]
pub struct Term<'a> {
    terms: &'a Terms,
    index: usize,
}

impl Terms {
    pub fn named(&self, name: &str) -> Term<'_> {
        let mut names = self.names.borrow_mut();
        names.push(name.to_owned());
        Term { terms: self, index: names.len() - 1 }
    }

    pub fn floats(&self, dims: &[usize], values: &[f32]) -> Term<'_> {
        self.named(&self.writer.borrow_mut().floats(dims, values))
    }

    pub fn scalar(&self, value: f32) -> Term<'_> {
        self.floats(&[], &[value])
    }

    pub fn ints(&self, values: &[usize]) -> Term<'_> {
        self.named(&self.writer.borrow_mut().ints(values))
    }
}

impl<'a> Term<'a> {
    pub fn name(self) -> String {
        self.terms.names.borrow()[self.index].clone()
    }

    /// An operator of which this is the first input.
    pub fn op_with(self, operator: &str, others: &[Self], attributes: Vec<Attribute>) -> Self {
        let names = Vec::from_iter([self].iter().chain(others).map(|term| term.name()));
        let inputs = Vec::from_iter(names.iter().map(String::as_str));
        self.terms.named(&self.terms.writer.borrow_mut().op(operator, &inputs, attributes))
    }

    pub fn op(self, operator: &str, others: &[Self]) -> Self {
        self.op_with(operator, others, Vec::new())
    }

    pub fn floor(self) -> Self {
        self.op("Floor", &[])
    }

    pub fn min(self, other: Self) -> Self {
        self.op("Min", &[other])
    }

    pub fn max(self, other: Self) -> Self {
        self.op("Max", &[other])
    }

    pub fn largest(self) -> Self {
        self.op("ReduceMax", &[])
    }

    pub fn to_floats(self) -> Self {
        self.cast(proto::FLOAT)
    }

    pub fn to_ints(self) -> Self {
        self.cast(proto::INT64)
    }

    fn cast(self, to: i32) -> Self {
        self.op_with("Cast", &[], vec![Attribute::int("to", to as usize)])
    }

    /// These elements of the first axis.
    pub fn at(self, indices: &[usize]) -> Self {
        self.op("Gather", &[self.terms.ints(indices)])
    }

    /// Along the first axis.
    pub fn followed_by(self, others: &[Self]) -> Self {
        self.op_with("Concat", others, vec![Attribute::int("axis", 0)])
    }

    pub fn transpose(self, order: &[usize]) -> Self {
        self.terms.named(&self.terms.writer.borrow_mut().transpose(&self.name(), order))
    }
}

/// ONNX and Rust have the same names for these.
macro_rules! arithmetic {
    ($($operator:ident $method:ident),*) => {$(
        impl $operator for Term<'_> {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                self.op(stringify!($operator), &[other])
            }
        }

        impl $operator<f32> for Term<'_> {
            type Output = Self;

            fn $method(self, other: f32) -> Self {
                self.$method(self.terms.scalar(other))
            }
        }
    )*};
}

arithmetic!(Add add, Sub sub, Mul mul, Div div);
