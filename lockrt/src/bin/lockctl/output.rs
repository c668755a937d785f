//! Writing to a terminal that keys must not control, or to a pipe that may be closed.

use std::io::{self, Write};

pub(crate) fn print(text: &str) -> io::Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(text.as_bytes()).and_then(|()| out.flush())
}

/// For what is not the command's result. There is nowhere to report a failure to.
pub(crate) fn remark(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}

pub(crate) fn complain(message: &str) {
    remark(&format!("lockctl: {}\n", escape(message)));
}

/// Whether a terminal might act on the character, or hide it.
pub(crate) fn is_unprintable(c: char) -> bool {
    !matches!(c, '"' | '\'' | '\\') && c.escape_debug().len() > 1
}

pub(crate) fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if is_unprintable(c) {
            escaped.extend(c.escape_debug());
        } else {
            escaped.push(c);
        }
    }
    escaped
}

/// Aligns and escapes the cells. A very long one pushes only its own row out of line.
pub(crate) fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    const MAX_WIDTH: usize = 60;
    let escaped = rows.into_iter().map(|row| row.map(|cell| escape(&cell)));
    let rows: Vec<_> = [header.map(String::from)]
        .into_iter()
        .chain(escaped)
        .collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        let widths = rows.iter().map(|row| row[column].chars().count());
        widths
            .filter(|&width| width <= MAX_WIDTH)
            .max()
            .unwrap_or(0)
    });
    let line = |row: &[String; N]| {
        let cells = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}"));
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}
