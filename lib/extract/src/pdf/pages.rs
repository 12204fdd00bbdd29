//! Laying a document out on A4 pages, as shapes.

use super::fonts::Typesetter;
use crate::document::{
    ALARM, ALARM_PAPER, Block, Cell, Colour, Document, INK, Part, QUIET, RULE, Source, Table, Tone,
    picture::{STRIP, Shape, WIDTH},
};

/// In points.
pub(super) const PAGE: (f32, f32) = (595.28, 841.89);
const LEFT: f32 = 64.0;
const TOP: f32 = 52.0;
const BOTTOM: f32 = PAGE.1 - 56.0;
const BODY: f32 = 9.0;
const SMALL: f32 = 8.3;
const LEADING: f32 = 1.36;
const PADDING: f32 = 3.0;
/// A heading moves to the next page unless there is this much room for it and what follows.
const HEADING_ROOM: f32 = 100.0;
/// A row that is taller may break between pages.
const UNBROKEN: f32 = 200.0;

/// Shapes, each with the place from which it is measured.
pub(super) type Page = Vec<((f32, f32), Shape)>;

pub(super) struct Pages<'a> {
    setter: &'a Typesetter<'a>,
    pub pages: Vec<Page>,
    /// Each part's title, page and height on it.
    pub outline: Vec<(String, usize, f32)>,
    y: f32,
    /// Who vouches for the part that is being laid out, and where that began on this page.
    vouched: Option<(Source, f32)>,
}

#[derive(Clone)]
struct Line {
    text: String,
    size: f32,
    is_bold: bool,
    colour: Colour,
}

impl<'a> Pages<'a> {
    pub fn new(setter: &'a Typesetter<'a>, document: &Document) -> Self {
        let mut pages = Self { setter, pages: vec![Page::new()], outline: Vec::new(), y: TOP, vouched: None };
        pages.paragraph(&document.title, 19.0, true, INK);
        pages.paragraph(&document.subtitle, BODY, false, QUIET);
        document.parts.iter().for_each(|part| pages.part(part));
        let count = pages.pages.len();
        for (page, number) in pages.pages.iter_mut().zip(1..) {
            let number = format!("Page {number} of {count}");
            for (x, text) in
                [(WIDTH - setter.width(&number, 7.5, false), number), (0.0, document.running_title.clone())]
            {
                page.push(((LEFT, BOTTOM), Shape::Text { x, y: 26.0, size: 7.5, is_bold: false, colour: QUIET, text }));
            }
        }
        pages
    }

    /// Adds a shape, measured from the left margin at the present height.
    fn put(&mut self, shape: Shape) {
        self.pages.last_mut().into_iter().zip([shape]).for_each(|(page, shape)| page.push(((LEFT, self.y), shape)));
    }

    fn paper(&mut self, height: f32, paper: Colour, edge: Option<(Colour, f32)>) {
        self.put(Shape::Frame { x: 0.0, y: 0.0, width: WIDTH, height, paper, edge });
    }

    /// Ends the bar beside a part that someone vouches for.
    fn end_bar(&mut self) -> Option<Source> {
        let (source, from) = self.vouched.take()?;
        self.put(Shape::Line { from: (-10.0, from - self.y), to: (-10.0, 0.0), colour: source.colour(), width: 3.0 });
        Some(source)
    }

    fn start_bar(&mut self, source: Source, suffix: &str) {
        self.vouched = Some((source, self.y));
        self.paragraph(&format!("{}{suffix}", source.label()), 7.0, true, source.colour());
    }

    fn turn(&mut self) {
        let source = self.end_bar();
        self.pages.push(Page::new());
        self.y = TOP;
        let title = self.outline.last().map(|(title, ..)| format!("   ·   {title}, continued")).unwrap_or_default();
        source.into_iter().for_each(|source| self.start_bar(source, &title));
    }

    /// Turns the page unless `height` fits on it, and says whether it did.
    fn need(&mut self, height: f32) -> bool {
        let is_full = self.y + height > BOTTOM;
        if is_full {
            self.turn();
        }
        is_full
    }

    fn wrap(&self, text: &str, size: f32, is_bold: bool, colour: Colour, room: f32) -> Vec<Line> {
        let lines = self.setter.wrap(text, size, is_bold, room);
        lines.into_iter().map(|text| Line { text, size, is_bold, colour }).collect()
    }

    fn lines(&self, cell: &Cell, size: f32, room: f32) -> Vec<Line> {
        let styled = cell.lines().iter().flat_map(|(tone, text)| match tone {
            Tone::Plain => self.wrap(text, size, false, INK, room),
            Tone::Quiet => self.wrap(text, size, false, QUIET, room),
            Tone::Strong => self.wrap(text, size, true, INK, room),
            Tone::Alarm => self.wrap(text, size, true, ALARM, room),
            Tone::Code => self.wrap(text, 7.4, false, INK, room),
        });
        styled.collect()
    }

    fn write(&mut self, x: f32, y: f32, Line { text, size, is_bold, colour }: Line) {
        self.put(Shape::Text { x, y: y + size, size, is_bold, colour, text });
    }

    fn flow(&mut self, lines: Vec<Line>, x: f32) {
        for line in lines {
            let height = line.size * LEADING;
            self.need(height);
            self.write(x, 0.0, line);
            self.y += height;
        }
    }

    fn paragraph(&mut self, text: &str, size: f32, is_bold: bool, colour: Colour) {
        self.flow(self.wrap(text, size, is_bold, colour, WIDTH), 0.0);
        self.y += 2.0;
    }

    fn boxed(&mut self, lines: Vec<Line>, paper: Colour, edge: Option<(Colour, f32)>) {
        let height = lines.iter().map(|line| line.size * LEADING).sum::<f32>() + 10.0;
        self.need(height);
        self.paper(height, paper, edge);
        self.y += 5.0;
        self.flow(lines, 6.0);
        self.y += 9.0;
    }

    fn part(&mut self, part: &Part) {
        self.y += 11.0;
        self.need(if part.starts_page { PAGE.1 } else { HEADING_ROOM });
        self.outline.push((part.title.clone(), self.pages.len() - 1, self.y));
        part.source.into_iter().for_each(|source| self.start_bar(source, ""));
        self.paragraph(&part.title, 11.5, true, INK);
        for block in &part.blocks {
            match block {
                Block::Heading(text) => {
                    self.y += 4.0;
                    self.need(HEADING_ROOM * 0.6);
                    self.paragraph(text, BODY, true, INK);
                }
                Block::Text(cell) if matches!(cell.lines(), [(Tone::Code, _)]) => {
                    self.boxed(self.lines(cell, BODY, WIDTH - 12.0), [0xf1, 0xf3, 0xf5], None);
                }
                Block::Text(cell) => {
                    self.flow(self.lines(cell, BODY, WIDTH), 0.0);
                    self.y += 4.0;
                }
                Block::Alert(text) => {
                    self.boxed(self.wrap(text, BODY, true, ALARM, WIDTH - 12.0), ALARM_PAPER, Some((ALARM, 1.5)))
                }
                Block::Table(table) => self.table(table),
                Block::Picture(strips) => strips.iter().for_each(|strip| {
                    self.need(STRIP);
                    strip.iter().for_each(|shape| self.put(shape.clone()));
                    self.y += STRIP;
                }),
            }
        }
        self.end_bar();
    }

    fn table(&mut self, table: &Table) {
        let rooms: Vec<f32> = table.columns.iter().map(|(_, percent)| WIDTH * f32::from(*percent) / 100.0).collect();
        let headings = table.columns.iter().zip(&rooms).filter(|((heading, _), _)| !heading.is_empty());
        let head: Vec<_> =
            headings.map(|((heading, _), room)| self.wrap(heading, SMALL, true, INK, room - 8.0)).collect();
        let height = |lines: usize| lines as f32 * SMALL * LEADING + 2.0 * PADDING;
        let mut needs_head = true;
        for row in &table.rows {
            let mut cells: Vec<_> =
                row.cells.iter().zip(&rooms).map(|(cell, room)| self.lines(cell, SMALL, room - 8.0)).collect();
            while let Some(lines @ 1..) = cells.iter().map(Vec::len).max() {
                let least = if height(lines) > UNBROKEN { height(4) } else { height(lines) };
                needs_head |= self.need(least + if needs_head { height(1) } else { 0.0 });
                if std::mem::take(&mut needs_head) && !head.is_empty() {
                    self.row(head.clone(), &rooms, height(1), false, INK);
                }
                let fitting = (((BOTTOM - self.y - height(0)) / (SMALL * LEADING) + 0.01) as usize).clamp(1, lines);
                let now = cells.iter_mut().map(|cell| cell.drain(..fitting.min(cell.len())).collect()).collect();
                self.row(now, &rooms, height(fitting), row.is_marked, RULE);
            }
        }
        self.y += 5.0;
    }

    fn row(&mut self, cells: Vec<Vec<Line>>, rooms: &[f32], height: f32, is_marked: bool, rule: Colour) {
        if is_marked {
            self.paper(height, ALARM_PAPER, None);
        }
        let mut x = 2.0;
        for (lines, room) in cells.into_iter().zip(rooms) {
            lines
                .into_iter()
                .enumerate()
                .for_each(|(at, line)| self.write(x, PADDING + at as f32 * SMALL * LEADING, line));
            x += room;
        }
        self.y += height;
        self.put(Shape::Line { from: (0.0, 0.0), to: (WIDTH, 0.0), colour: rule, width: 0.5 });
    }
}
