fn main() -> std::process::ExitCode {
    regogate::main()
}
