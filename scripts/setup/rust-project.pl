# SPDX-License-Identifier: GPL-2.0
#
# rust-project.pl CHECKOUT BUILD ROOT
#
# Prints the kernel's rust-project.json with the crates of our Kbuild added,
# which the kernel's generator cannot find, and with the build root's paths as
# an editor outside it sees them.
use strict;
use warnings;
use JSON::PP;

my ($checkout, $build, $root) = @ARGV;

sub slurp {
	open(my $file, '<', $_[0]) or die "$_[0]: $!\n";
	local $/;
	return <$file>;
}

my $project = decode_json(slurp("$build/rust-project.json") =~ s{"/usr\b}{"$root/usr}gr);
my $crates = $project->{crates};
$_->{is_workspace_member} = JSON::PP::false for @$crates;
my %index = map { $crates->[$_]{display_name} => $_ } 0 .. $#$crates;

my $kbuild = slurp("$checkout/Kbuild") =~ s/\\\n//gr;
my %variables = $kbuild =~ /^(\w+) := (.*)$/mg;
1 while $kbuild =~ s/\$\((\w+)\)/$variables{$1} \/\/ ''/ge;

while ($kbuild =~ /^\$\(call rust-crate,([^,)]+),?([^)]*)\)/mg) {
	my ($path, $used) = ($1, $2);
	my $name = $path =~ s{.*/}{}r;
	my @deps = (qw(core kernel pin_init zerocopy zerocopy_derive), split(' ', $used));

	push @$crates, {
		display_name => $name,
		root_module => "$checkout/$path.rs",
		edition => '2021',
		is_workspace_member => JSON::PP::true,
		deps => [map { { crate => $index{$_} // die("no crate $_\n"), name => $_ } } @deps],
		cfg => [@{$crates->[$index{kernel}]{cfg}}, 'MODULE', 'ironband_kunit'],
		env => {
			RUST_MODFILE => $name,
			KERNEL_EXT_BINDINGS => "$build/rust/bindings/generated.rs",
			IRONBAND_C_API_BINDINGS => "$build/drivers/infiniband/core/c_api/generated.rs",
		},
		source => {
			include_dirs => ["$checkout/$path" =~ s{/[^/]*$}{}r, $build],
			exclude_dirs => [],
		},
	};
	$index{$name} = $#$crates;
}

print JSON::PP->new->canonical->pretty->encode($project);
