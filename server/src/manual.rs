//! The flags that print the manual page and shell completions instead of serving.

use std::io::{self, Write};

use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};
use clap_complete::Shell;
use forebay::config;

/// The flags of the settings, and these two.
pub fn command_line() -> Command {
    let man = Arg::new("man").long("man").action(ArgAction::SetTrue);
    let completions = Arg::new("completions")
        .long("completions")
        .value_name("SHELL")
        .value_parser(value_parser!(Shell));
    config::command_line()
        .arg(man.help("Print the manual page"))
        .arg(completions.help("Print a completion script for a shell"))
}

/// Prints what the flags ask for, if they ask for anything.
pub fn print(matches: &ArgMatches) -> Option<io::Result<()>> {
    if matches.get_flag("man") {
        return Some(clap_mangen::Man::new(command_line()).render(&mut io::stdout()));
    }
    let shell: Shell = *matches.get_one("completions")?;
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command_line(), "forebay", &mut script);
    Some(io::stdout().write_all(&script))
}
