//! The `nodepulse` command.

fn main() -> std::process::ExitCode {
    nodepulse::main()
}
