//! The code on the manual's pages.

/// The text of each block that is fenced as `language`, without the indentation of a list.
pub fn blocks(page: &str, language: &str) -> Vec<String> {
    let fenced =
        page.split("```").skip(1).step_by(2).filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'));
    fenced.map(|block| Vec::from_iter(block.trim().lines().map(str::trim)).join("\n")).collect()
}
