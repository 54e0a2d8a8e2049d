//! Enums that people choose from by name.

/// An enum whose values have names, for a program that takes one as an argument.
pub trait Choice: Copy + 'static {
    /// Every value. A later release may have more.
    const ALL: &'static [Self];

    /// What it is called on the command line.
    fn name(self) -> &'static str;

    /// A line that describes it.
    fn about(self) -> &'static str;
}

/// Declares an enum with [`Choice`], and with `Display` and `FromStr` by its names.
macro_rules! choice {
    ($(#[$attribute:meta])* pub enum $enum:ident {
        $(#[doc = $about:literal] $(#[$own:ident $((feature = $feature:literal))?])? $variant:ident = $name:literal,)*
    }) => {
        $(#[$attribute])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum $enum { $(#[doc = $about] $(#[$own $((feature = $feature))?])? $variant,)* }

        impl $crate::base::Choice for $enum {
            const ALL: &'static [Self] = &[$($($(#[cfg(feature = $feature)])?)? Self::$variant),*];

            fn name(self) -> &'static str {
                match self { $($($(#[cfg(feature = $feature)])?)? Self::$variant => $name),* }
            }

            fn about(self) -> &'static str {
                match self { $($($(#[cfg(feature = $feature)])?)? Self::$variant => $about.trim_ascii()),* }
            }
        }

        impl std::fmt::Display for $enum {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str($crate::base::Choice::name(*self))
            }
        }

        impl std::str::FromStr for $enum {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                use $crate::base::Choice;
                Self::ALL.iter().copied().find(|it| text.eq_ignore_ascii_case(it.name())).ok_or_else(|| {
                    format!("{text:?} is not one of {}", Vec::from_iter(Self::ALL.iter().map(|it| it.name())).join(", "))
                })
            }
        }
    };
}

pub(crate) use choice;
