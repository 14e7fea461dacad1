fn main() -> std::process::ExitCode {
    regogate::cli::main()
}
