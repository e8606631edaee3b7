//! Keeps text from being read as markup.

/// For HTML and SVG, in elements and in attributes. XML has no way to hold most control characters.
pub(super) fn xml(text: &str) -> String {
    escape(text, |c| match c {
        '&' => Some("&amp;"),
        '<' => Some("&lt;"),
        '>' => Some("&gt;"),
        '"' => Some("&quot;"),
        '\n' => None,
        _ => c.is_control().then_some(" "),
    })
}

pub(super) fn markdown(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if r"\|*_`<>[]&~$".contains(c) {
            escaped.push('\\');
        }
        escaped.push(if c.is_control() { ' ' } else { c });
    }
    escaped
}

pub(super) fn latex(text: &str) -> String {
    escape(text, |c| match c {
        '\\' => Some(r"\textbackslash{}"),
        '~' => Some(r"\textasciitilde{}"),
        '^' => Some(r"\textasciicircum{}"),
        '<' => Some(r"\textless{}"),
        '>' => Some(r"\textgreater{}"),
        '|' => Some(r"\textbar{}"),
        '&' => Some(r"\&"),
        '%' => Some(r"\%"),
        '$' => Some(r"\$"),
        '#' => Some(r"\#"),
        '_' => Some(r"\_"),
        '{' => Some(r"\{"),
        '}' => Some(r"\}"),
        // At the start of a row, these two would be read as arguments of the line break before it.
        '[' => Some("{[}"),
        '*' => Some("{*}"),
        '±' => Some(r"$\pm$"),
        '×' => Some(r"$\times$"),
        '°' => Some(r"$^\circ$"),
        '–' => Some("--"),
        '−' => Some("$-$"),
        'Δ' => Some(r"$\Delta$"),
        '"' => Some(r#"\texttt{\char34}"#),
        _ => c.is_control().then_some(" "),
    })
}

/// A name that is safe as a file name, an HTML id and a LaTeX label.
pub(super) fn slug(text: &str) -> String {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("-").to_lowercase()
}

/// Breaks a text into lines whose `width` is at most `most`: at spaces, or else at punctuation, or else anywhere.
pub(super) fn wrap(text: &str, most: f64, width: impl Fn(&str) -> f64) -> Vec<&str> {
    let (mut lines, mut rest) = (Vec::new(), text.trim());
    while !rest.is_empty() {
        let ends = || rest.char_indices().map(|(start, c)| start + c.len_utf8());
        let fits = ends().take_while(|&end| width(&rest[..end]) <= most).last().or(ends().next()).unwrap_or(0);
        let after = |marks: &[char]| rest[..fits].rfind(marks).map(|mark| mark + 1);
        let ends_a_word = fits == rest.len() || rest[fits..].starts_with(' ');
        let cut = if ends_a_word { fits } else { after(&[' ']).or(after(&[',', '/', '.', '_', '-'])).unwrap_or(fits) };
        lines.push(rest[..cut].trim_end());
        rest = rest[cut..].trim_start();
    }
    lines
}

fn escape(text: &str, replacement: impl Fn(char) -> Option<&'static str>) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        match replacement(c) {
            Some(text) => escaped.push_str(text),
            None => escaped.push(c),
        }
    }
    escaped
}
