//! Spreadsheets of reservations, as CSV. `columns` finds the header, `cells` reads what people type, and `export`
//! writes a sheet that reads back the same.

pub mod cells;
pub mod columns;
pub mod export;

use anyhow::{Context, Result, anyhow, ensure};

use self::columns::{Column, Header};
use crate::input;

pub const MAX_BYTES: u64 = 32 << 20;
const MAX_ROWS: usize = 100_000;
/// The header is looked for in this many rows.
const MAX_TITLE_ROWS: usize = 50;
const DELIMITERS: [u8; 4] = *b",;\t|";
/// A row that is put after the last. A quote that is never closed swallows it.
const END: &str = "end of file";

pub struct Row {
    /// As a spreadsheet shows it.
    pub number: usize,
    cells: Vec<String>,
}

pub struct Sheet {
    pub header: Header,
    pub rows: Vec<Row>,
}

fn rows(text: &str, delimiter: u8) -> impl Iterator<Item = csv::Result<Row>> {
    let reader =
        csv::ReaderBuilder::new().delimiter(delimiter).has_headers(false).flexible(true).from_reader(text.as_bytes());
    let mut number = 0;
    reader.into_records().map(move |record| {
        let record = record?;
        // The reader skips blank lines, and starts a record's position before them.
        let rest = &text[record.position().map_or(0, |position| position.byte() as usize)..];
        number += 1 + rest.bytes().take_while(|byte| *byte == b'\n').count();
        Ok(Row { number, cells: record.iter().map(cells::unguard).collect() })
    })
}

impl Sheet {
    pub fn read(bytes: &[u8]) -> Result<Self> {
        let text = input::text(bytes).map_err(|why| anyhow!("{why}; in your spreadsheet, save it as \"CSV UTF-8\""))?;
        let text = text.replace("\r\n", "\n").replace('\r', "\n") + "\n" + END;
        let (top, delimiter) = find_header(&text)
            .context("it has no header; add a row that names the columns, such as: vm,network,ips,mac")?;
        let header = Header::read(&top.cells).with_context(|| format!("row {}", top.number))?;
        let below = rows(&text, delimiter).skip_while(|row| row.as_ref().is_ok_and(|row| row.number <= top.number));
        let is_data =
            |row: &Row| row.cells.iter().any(|cell| !cell.is_empty()) && !columns::are_alike(&top.cells, &row.cells);
        let mut rows: Vec<_> =
            below.filter(|row| row.as_ref().map_or(true, is_data)).take(MAX_ROWS + 2).collect::<Result<_, _>>()?;
        ensure!(rows.len() <= MAX_ROWS + 1, "it has more than the {MAX_ROWS} rows allowed; split it");
        let last = rows.pop().unwrap_or(top);
        ensure!(last.cells == [END], "row {}: a quotation mark is never closed", last.number);
        for row in &rows {
            ensure!(
                !row.has_swallowed(&header, delimiter),
                "row {}: a quotation mark is not closed until a later row",
                row.number
            );
            let is_header = columns::score(&row.cells) > Some(1) && !row.cells.iter().any(|cell| cells::is_value(cell));
            ensure!(!is_header, "row {} is a second header, with other columns; split the file there", row.number);
        }
        Ok(Self { header, rows })
    }
}

/// The first row that names several columns, or else one, and its delimiter. A title may name some too, so a row gives
/// way to the next if that names more.
fn find_header(text: &str) -> Option<(Row, u8)> {
    let candidates = DELIMITERS.into_iter().flat_map(|delimiter| {
        let first = Vec::from_iter(rows(text, delimiter).take(MAX_TITLE_ROWS).flatten());
        let scores = Vec::from_iter(first.iter().map(|row| columns::score(&row.cells)));
        first.into_iter().enumerate().filter_map(move |(at, row)| {
            let score = scores[at].filter(|score| scores.get(at + 1).copied().flatten() <= Some(*score))?;
            Some((score, row, delimiter))
        })
    });
    let best = candidates.min_by_key(|(score, row, _)| (*score < 2, row.number, std::cmp::Reverse(*score)));
    best.map(|(_, row, delimiter)| (row, delimiter))
}

impl Row {
    /// What the row has in the columns of one meaning, without cells that stand for nothing.
    pub fn all<'a>(&'a self, header: &'a Header, column: Column) -> impl Iterator<Item = &'a str> {
        let cells = header.places(Some(column)).filter_map(|at| self.cells.get(at)).map(String::as_str);
        cells.filter(move |cell| !cell.is_empty() && (header.is_literal(column) || !cells::is_placeholder(cell)))
    }

    pub fn get<'a>(&'a self, header: &'a Header, column: Column) -> Option<&'a str> {
        self.all(header, column).next()
    }

    /// A cell beyond the header's last, which means that others are in the wrong column.
    pub fn surplus(&self, header: &Header) -> Option<&str> {
        self.cells.iter().skip(header.width).map(String::as_str).find(|cell| !cell.is_empty())
    }

    /// A MAC or an address in a column that is not read.
    pub fn stray_value(&self, header: &Header) -> Option<&str> {
        header.places(None).filter_map(|at| self.cells.get(at)).map(String::as_str).find(|cell| cells::is_value(cell))
    }

    /// Whether a cell has a further line that is a whole row, with a value where the header has one.
    fn has_swallowed(&self, header: &Header, delimiter: u8) -> bool {
        let is_row = |line: &str| {
            let cells = Vec::from_iter(line.split(char::from(delimiter)));
            let mut places = header.places(Some(Column::Ips)).chain(header.places(Some(Column::Mac)));
            cells.len() >= header.width.max(2)
                && places.any(|at| cells::is_value(cells[at]))
                && !cells.iter().all(|cell| cells::is_value(cell))
        };
        self.cells.iter().flat_map(|cell| cell.lines().skip(1)).any(is_row)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each row as `NUMBER VM IPS`.
    fn read(bytes: &[u8]) -> Result<String, String> {
        let Sheet { header, rows } = Sheet::read(bytes).map_err(|error| format!("{error:#}"))?;
        let show = |row: &Row| {
            let cells = [Column::Object, Column::Ips].map(|column| Vec::from_iter(row.all(&header, column)).join("+"));
            format!("{} {}", row.number, cells.join(" "))
        };
        Ok(Vec::from_iter(rows.iter().map(show)).join(", "))
    }

    #[test]
    fn a_sheet_is_read_as_people_save_it_with_the_row_numbers_that_they_see() {
        for (text, expected) in [
            ("vm,ip\na,1\nb,2", "2 a 1, 3 b 2"),
            ("\u{feff}IP Address;VM Name\r\n1;a\r\n\r\n;\r\n2;b\r\n", "2 a 1, 5 b 2"),
            ("VM\tIPv4 Address\tIPv6 Address\ra\t1\t2\r", "2 a 1+2"),
            ("sep=;\nIP addresses\n\n\"Made: today, by hand\"\nvm;ip\n a ; 1, 2 \nvm;ip\nb;unknown", "6 a 1, 2, 8 b "),
            ("vm,description,ip\na,\"two\nlines\",1\nb,,2\n", "2 a 1, 3 b 2"),
            ("VM,,Network\nvm,ip,network\na,1,", "3 a 1"),
            ("ip\n1\n", "2  1"),
            ("vm,ip\n", ""),
        ] {
            assert_eq!(read(text.as_bytes()), Ok(expected.to_owned()), "{text:?}");
        }
        let utf16: Vec<u8> = "\u{feff}vm\tip\r\né\t1".encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(read(&utf16), Ok("2 é 1".to_owned()));
    }

    #[test]
    fn a_sheet_that_cannot_be_read_says_why() {
        for (bytes, why) in [
            (&b""[..], "it has no header"),
            (b"web,192.0.2.7\n", "it has no header"),
            (b"vm,ip\ncaf\xe9,1", "not UTF-8"),
            (b"PK\x03\x04\x00\x00", "not UTF-8"),
            (b"vm,ip,description\na,1,x\nb,2,\"oops\nc,3,y\n", "row 3: a quotation mark is never closed"),
            (
                b"vm,ip,notes\na,192.0.2.7,\"old\nb,192.0.2.8,x\nc,192.0.2.9,\"new\"",
                "row 2: a quotation mark is not closed",
            ),
            (b"vm,ip\na,192.0.2.7\nvm,ip,mac\nc,192.0.2.9,", "row 3 is a second header"),
            (b"namespace,vm,ip\na,b,192.0.2.7\nvm,namespace,ip\n", "row 3 is a second header"),
            (b"title\nVM,Virtual Machine,ip\n", "row 2: the columns \"VM\" and \"Virtual Machine\" mean the same"),
        ] {
            assert!(read(bytes).unwrap_err().contains(why), "{why}");
        }
        assert!(read(format!("ip\n{}", "1\n".repeat(MAX_ROWS + 1)).as_bytes()).unwrap_err().contains("100000 rows"));
    }
}
