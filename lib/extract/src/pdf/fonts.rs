//! The fonts: which glyphs a line has, in which order, and how lines break.

use harfrust::{Buffer, ClusterLevel, Direction, Font, GlyphId, ShapeOptions, ShaperFont};
use unicode_bidi::{BidiClass, Level, ParagraphBidiInfo, bidi_class};

use crate::document::reads_from_the_right;

/// Widths are in thousandths of the font's size, as PDF has them.
const EM: i32 = 1000;

pub(super) struct Face {
    pub name: &'static str,
    pub data: &'static [u8],
    font: Font,
}

/// DejaVu Sans, regular and bold, and then Droid Sans Fallback for Chinese, Japanese and Korean.
pub(super) struct Fonts(pub [Face; 3]);

pub(super) struct Glyph<'a> {
    /// The position of its face among the fonts.
    pub face: usize,
    pub id: u16,
    /// What it stands for.
    pub text: &'a str,
    pub advance: i32,
    pub offset: (i32, i32),
}

impl Face {
    fn new(name: &'static str, data: &'static [u8]) -> Self {
        Self { name, data, font: Font::new(data, 0).expect("the fonts are built in") }
    }

    fn scaled(&self, units: i32) -> i32 {
        units * EM / i32::from(self.font.units_per_em())
    }
}

/// The fonts, ready to set text.
pub(super) struct Typesetter<'a> {
    faces: &'a [Face; 3],
    shapers: [ShaperFont<'a, 'a>; 3],
}

impl Fonts {
    pub fn new() -> Self {
        let ideographs = mupdf_fonts_droid::cjk_font(0, false).expect("the fonts are built in");
        Self([
            Face::new("DejaVuSans", dejavu::sans::regular()),
            Face::new("DejaVuSans-Bold", dejavu::sans::bold()),
            Face::new("DroidSansFallback", ideographs.data),
        ])
    }

    pub fn typesetter(&self) -> Typesetter<'_> {
        Typesetter { faces: &self.0, shapers: self.0.each_ref().map(|face| ShaperFont::new(&face.font)) }
    }
}

/// `run`, cut wherever Hebrew and Arabic meet. Each is shaped by its own rules.
fn by_script(run: &str) -> Vec<&str> {
    let (mut parts, mut start, mut script) = (Vec::new(), 0, None);
    let letters = run.char_indices().map(|(at, c)| (at, bidi_class(c)));
    for (at, class) in letters.filter(|(_, class)| matches!(class, BidiClass::R | BidiClass::AL)) {
        if script.replace(class).is_some_and(|before| before != class) {
            parts.push(&run[std::mem::replace(&mut start, at)..at]);
        }
    }
    parts.push(&run[start..]);
    parts
}

impl Typesetter<'_> {
    /// The face that has `c`, and its glyph there.
    fn find(&self, c: char, is_bold: bool) -> Option<(usize, u16)> {
        let within = |face: usize| Some((face, self.shapers[face].nominal_glyph(c.into())?.to_u32() as u16));
        [usize::from(is_bold), 0, 2].into_iter().filter_map(within).find(|(_, id)| *id > 0)
    }

    /// How far a glyph moves the pen by itself.
    pub fn advance(&self, face: usize, id: u16) -> i32 {
        self.faces[face].scaled(self.shapers[face].glyph_h_advance(GlyphId::from(id)))
    }

    /// `text`, with its number for each character that no face has.
    pub fn spelled(&self, text: &str) -> String {
        let spell = |c: char| self.find(c, false).map_or_else(|| format!("[U+{:04X}]", u32::from(c)), |_| c.into());
        text.chars().map(spell).collect()
    }

    /// The glyphs of a line that has been [spelled](Self::spelled), from left to right.
    pub fn glyphs<'t>(&self, line: &'t str, is_bold: bool) -> Vec<Glyph<'t>> {
        let level = if reads_from_the_right(line) { Level::rtl() } else { Level::ltr() };
        let paragraph = ParagraphBidiInfo::new(line, Some(level));
        if !paragraph.has_rtl() {
            return self.left_to_right(line, is_bold);
        }
        let (levels, runs) = paragraph.visual_runs(0..line.len());
        let set = |run: std::ops::Range<usize>| match levels[run.start].is_rtl() {
            true => {
                by_script(&line[run]).into_iter().rev().flat_map(|part| self.right_to_left(part, is_bold)).collect()
            }
            false => self.left_to_right(&line[run], is_bold),
        };
        runs.into_iter().flat_map(set).collect()
    }

    fn left_to_right<'t>(&self, run: &'t str, is_bold: bool) -> Vec<Glyph<'t>> {
        let glyph = |(at, c): (usize, char)| {
            let (face, id) = self.find(c, is_bold)?;
            let text = &run[at..at + c.len_utf8()];
            Some(Glyph { face, id, text, advance: self.advance(face, id), offset: (0, 0) })
        };
        run.char_indices().filter_map(glyph).collect()
    }

    /// Arabic letters join, and brackets turn round. Only DejaVu has these scripts.
    fn right_to_left<'t>(&self, run: &'t str, is_bold: bool) -> Vec<Glyph<'t>> {
        let (face, mut buffer) = (usize::from(is_bold), Buffer::new());
        buffer.push_str(run);
        buffer.set_direction(Direction::RightToLeft);
        buffer.set_cluster_level(ClusterLevel::MonotoneCharacters);
        buffer.guess_segment_properties();
        harfrust::shape(&self.shapers[face], &mut buffer, ShapeOptions::new()).expect("any text can be shaped");
        let (scaled, mut cluster) = (|units| self.faces[face].scaled(units), run.len()..run.len());
        let mut glyphs = Vec::new();
        for (shaped, place) in buffer.glyph_infos().iter().zip(buffer.glyph_positions()) {
            if (shaped.cluster as usize) < cluster.start {
                cluster = shaped.cluster as usize..cluster.start;
            }
            let (text, offset) = (&run[cluster.clone()], (scaled(place.x_offset), scaled(place.y_offset)));
            match shaped.glyph_id as u16 {
                0 => glyphs.extend(self.left_to_right(text, is_bold)),
                id => glyphs.push(Glyph { face, id, text, advance: scaled(place.x_advance), offset }),
            }
        }
        glyphs
    }

    fn char_width(&self, c: char, size: f32, is_bold: bool) -> f32 {
        self.find(c, is_bold).map_or(0, |(face, id)| self.advance(face, id)) as f32 * size / EM as f32
    }

    /// Letters that join take no more room than this.
    pub fn width(&self, text: &str, size: f32, is_bold: bool) -> f32 {
        text.chars().map(|c| self.char_width(c, size, is_bold)).sum()
    }

    /// `text` in lines that fit `room`. They break at spaces, or inside a word that is too long for any line.
    pub fn wrap(&self, text: &str, size: f32, is_bold: bool, room: f32) -> Vec<String> {
        let (mut lines, mut line, mut used) = (Vec::new(), String::new(), 0.0);
        for word in self.spelled(text).split_inclusive(' ') {
            let width = self.width(word.trim_end(), size, is_bold);
            if used + width > room && width <= room {
                used = 0.0;
                lines.push(std::mem::take(&mut line));
            }
            for c in word.chars() {
                let width = self.char_width(c, size, is_bold);
                if used + width > room && c != ' ' {
                    used = 0.0;
                    lines.push(std::mem::take(&mut line));
                }
                used += width;
                line.push(c);
            }
        }
        lines.push(line);
        lines
    }
}

#[cfg(test)]
mod tests {
    use super::Fonts;

    #[test]
    fn names_in_other_scripts_have_glyphs_in_their_own_order() {
        let fonts = Fonts::new();
        let (setter, names) = (fonts.typesetter(), "深圳 たなか 김민준 محمد דוד Nguyễn");
        assert_eq!([setter.spelled(names), setter.spelled("क")], [names, "[U+0915]"]);
        let shown = |line| setter.glyphs(line, false).iter().map(|glyph| glyph.text).collect::<String>();
        assert_eq!(shown("by אבג, 王"), "by גבא, 王");
        assert_eq!([shown("אבג דה."), shown("אבג paid.")], [".הד גבא", "גבא paid."]);
        let joined = setter.glyphs("א ممم", false);
        assert!(joined[0].id != joined[1].id && joined[1].id != joined[2].id);
    }
}
