//! Tables of any length in level memory: columns are sized a batch of rows at a time, and only grow.

use std::io::{self, Write};

use unicode_width::UnicodeWidthStr;

use crate::safe;

/// A batch ends at this many rows or bytes.
const BATCH: (usize, usize) = (1024, 1 << 20);
/// A longer cell is shown whole, but does not widen its column.
const WIDEST: usize = 48;

#[derive(Default)]
pub struct Table {
    headings: Option<&'static [&'static str]>,
    widths: Vec<usize>,
    rows: Vec<Vec<String>>,
    bytes: usize,
}

impl Table {
    pub fn has_begun(&self) -> bool {
        self.headings.is_some()
    }

    pub fn push(
        &mut self,
        headings: &'static [&'static str],
        cells: Vec<String>,
        out: &mut impl Write,
    ) -> io::Result<()> {
        if self.headings != Some(headings) {
            self.write(out)?;
            if self.headings.replace(headings).is_some() {
                writeln!(out)?;
            }
            self.widths = vec![0; cells.len()];
            if !headings.is_empty() {
                self.add(headings);
            }
        }
        self.add(&cells);
        if self.rows.len() < BATCH.0 && self.bytes < BATCH.1 { Ok(()) } else { self.write(out) }
    }

    fn add(&mut self, cells: &[impl AsRef<str>]) {
        let row = Vec::from_iter(cells.iter().map(|cell| safe::text(cell.as_ref()).into_owned()));
        for (width, cell) in self.widths.iter_mut().zip(&row) {
            *width = Some(cell.width()).filter(|it| *it <= WIDEST).unwrap_or(0).max(*width);
            self.bytes += cell.len();
        }
        self.rows.push(row);
    }

    /// Writes the rows that wait.
    pub fn write(&mut self, out: &mut impl Write) -> io::Result<()> {
        self.bytes = 0;
        for row in self.rows.drain(..) {
            // Owed until another cell follows, so that no line ends in spaces.
            let mut padding = 0;
            for (cell, width) in row.iter().zip(&self.widths) {
                if !cell.is_empty() {
                    write!(out, "{:padding$}{cell}", "")?;
                    padding = 0;
                }
                padding += width.saturating_sub(cell.width()) + 2;
            }
            writeln!(out)?;
        }
        Ok(())
    }
}
